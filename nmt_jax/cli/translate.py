"""`nmt-jax translate`."""

from __future__ import annotations

import argparse
import contextlib
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from nmt_jax.cli import flags as shared
from nmt_jax.cli.inputs import INPUT_FORMATS, TranslateInput
from nmt_jax.cli.output import json_line
from nmt_jax.documents import BilingualDocument
from nmt_jax.errors import UserError
from nmt_jax.evaluation.overwriting import refuse_overwriting
from nmt_jax.io import writing
from nmt_jax.parallel import hosts

if TYPE_CHECKING:
    from nmt_jax.documents import DocumentJob
    from nmt_jax.documents.formats import DocumentFormat
    from nmt_jax.inference.pipeline import TranslateOptions
    from nmt_jax.inference.request import Request, Translation
    from nmt_jax.inference.translator import Result, Translator

_OUTPUT_FORMATS = ("text", "jsonl", "moses", "factors")
_ESCAPED_BAR = "&#124;"  # As Moses writes it.


def add_flags(parser: shared.Parser) -> None:
    shared.add_model(parser)
    parser.add_argument(
        "--input",
        default="-",
        metavar="FILE",
        help="lines of text, or a document such as PO, XLIFF, HTML, Markdown, JSON, subtitles or DOCX; "
        "add ,source2=FILE, ,source_factor=FILE or ,target_prefix=FILE (default: standard input)",
    )
    parser.add_argument(
        "--input_format",
        choices=INPUT_FORMATS,
        help="text reads any file as lines; jsonl has an object of those streams a line "
        "(default: lines, but a document is known by its name or content, and other structured files are refused)",
    )
    parser.add_argument("--output", default="-", metavar="FILE", help="(default: standard output)")
    shared.add_languages(parser)
    shared.add_encoding(parser)
    shared.add_decoding(parser)
    shared.add_memory(parser)
    parser.add_argument(
        "--report", metavar="FILE.html", help="a page of a document's segments, the most doubtful first"
    )
    parser.add_argument("--target_prefix", metavar="TEXT", help="what each translation begins with")
    parser.add_argument("--max_tokens", type=int, metavar="N", help="the most to write (default: the model's limit)")
    parser.add_argument("--n_best", type=int, default=1, metavar="N", help="N lines for each line, which is not split")
    parser.add_argument(
        "--format",
        choices=_OUTPUT_FORMATS,
        default="text",
        help="jsonl adds scores, alignments, issues and more; moses is an n-best list; factors writes word|FACTOR",
    )
    shared.add_config(parser, ["data.fields"])
    shared.add_sampling(parser)
    shared.add_ensemble(parser)
    shared.add_hosts(parser)


def run(flags: argparse.Namespace) -> None:
    from nmt_jax.cli import fill, translators
    from nmt_jax.inference.translator import check_seed

    translators.join_hosts(flags)
    source = TranslateInput(flags)
    document_format = source.document_format(may_wait=False)
    inputs = [flags.shortlist or "", flags.glossary or "", *(flags.memory or ())]
    if flags.report:
        hosts.from_primary(
            lambda: refuse_overwriting(flags.report, flags.input, *inputs, models=flags.model, name="report")
        )
    if document_format and issubclass(document_format.document_class, BilingualDocument):
        inputs = inputs[:2]  # Filling keeps all that its output has, so that may be a memory too.
    if not document_format:  # Filling a document in place loses nothing.
        inputs.append(flags.input)
    hosts.from_primary(lambda: refuse_overwriting(flags.output, *inputs, models=flags.model))

    def open_job(document_format: DocumentFormat) -> DocumentJob:
        return fill.open_job(flags, document_format, source.stdin if flags.input == "-" else None)

    job = open_job(document_format) if document_format else None

    # A pipe is waited for only after this, so that neither a wrong flag nor loading the model waits for its writer.
    translator = translators.open_translator(flags, flags.step, job.direction if job else "")
    options, seed = _options(flags, translator), check_seed(flags.seed)
    if not job and (document_format := source.document_format(may_wait=True)):
        job = open_job(document_format)
    if job:
        job.run(translator, options, seed=seed)
    elif flags.report:
        raise UserError("--report lists the segments of a document. For lines of text, give --format=jsonl.")
    else:
        _write(translator.stream_batches(source.requests(translator, seed), options), flags)


def _options(flags: argparse.Namespace, translator: Translator) -> TranslateOptions:
    if flags.format == "factors" and not translator.config.model.target_factors:
        raise UserError("--format=factors needs a model that was trained with a target_factor, and this one was not.")
    options = translator.options(
        beam=flags.beam,
        length_penalty=flags.length_penalty,
        n_best=flags.n_best,
        batch_size=flags.batch_size,
        unknown=flags.unknown,
        no_repeat_ngram=flags.no_repeat_ngram,
        temperature=flags.temperature,
        top_k=flags.top_k,
        top_p=flags.top_p,
        as_is=flags.as_is,
        mbr=flags.mbr,
        align=flags.format in ("jsonl", "factors") and translator.can_align,
    )
    if flags.seed is not None and not options.search.sampling and flags.temperature != 0:
        raise UserError("A search draws nothing, so it has no seed. To sample, give temperature too, and no beam.")
    return options


def _write(batches: Iterable[Sequence[Result]], flags: argparse.Namespace) -> None:
    """Flushes each batch as it comes. A file is replaced only when all have come, so it may feed the input's pipe."""
    with contextlib.ExitStack() as stack:
        to_file = flags.output != "-" and hosts.is_primary()
        output = hosts.on_each_host(
            lambda: stack.enter_context(writing.open_for_lines(flags.output)) if to_file else sys.stdout
        )
        for results in batches:
            for request, translations in results:
                output.writelines(f"{line}\n" for line in _format(request, translations, flags.format, flags.n_best))
            output.flush()


def _format(request: Request, translations: Sequence[Translation], output_format: str, n_best: int) -> Iterator[str]:
    """Yields `n_best` lines, and repeats the last if there are fewer translations. A Moses list repeats none."""
    for rank in range(len(translations) if output_format == "moses" else n_best):
        translation = translations[min(rank, len(translations) - 1)]
        text = re.sub(r"\r?\n", " ", translation.text)  # A JSON string may hold line breaks.
        if output_format == "text":
            yield text
        elif output_format == "moses":
            scores = f"F0= {translation.log_probability:.6f} ||| {translation.score:.6f}"
            yield f"{request.id - 1} ||| {text.replace('|', _ESCAPED_BAR)} ||| {scores}"
        elif output_format == "factors":
            words = zip(translation.text.split(), *translation.factors, strict=True)
            yield " ".join("|".join(field.replace("|", _ESCAPED_BAR) for field in word) for word in words)
        else:
            yield json_line({"line": request.id, "rank": rank + 1, "source": request.text, **_json_fields(translation)})


def _json_fields(translation: Translation) -> dict[str, Any]:
    fields: dict[str, Any] = {"translation": translation.text, "score": round(translation.score, 6)}
    if translation.alignment is not None:
        fields["alignment"] = " ".join(f"{source}-{target}" for source, target in translation.alignment)
    if translation.words:
        fields["words"] = translation.words
    if translation.factors:
        fields["factors"] = translation.factors
    fields["confidence"] = None if translation.confidence is None else round(translation.confidence, 4)
    if match := translation.match:
        fields["match"] = {**match._asdict(), "similarity": round(match.similarity, 4)}
    fields["issues"] = [issue._asdict() for issue in translation.issues]
    return fields
