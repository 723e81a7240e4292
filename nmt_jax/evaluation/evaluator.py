"""A test set that has been read for a model, and the scores of outputs for it."""

import itertools
import logging
import re
from collections.abc import Callable, Sequence

import numpy as np

from nmt_jax import streams, tasks
from nmt_jax.config.schema import DataConfig
from nmt_jax.corpora.aligned import RANGE
from nmt_jax.corpora.tally import NOT_PAIRS, DropCounts
from nmt_jax.errors import UserError, argument
from nmt_jax.evaluation.run_corpora import ResolvedCorpus, is_for
from nmt_jax.evaluation.runs import Run
from nmt_jax.inference.notices import Notices
from nmt_jax.inference.request import Line
from nmt_jax.inference.windows import examples_from_primary
from nmt_jax.metrics import COMMAND, Value
from nmt_jax.metrics.sacrebleu_scores import SacreBleuScores
from nmt_jax.parallel import hosts
from nmt_jax.records import Example

log = logging.getLogger(__name__)

_WARNED_OVERLAP = 1.0  # Percent. Any two sets of natural text share a few short sentences.
# What a file of hypotheses may hold in place of bare translations: how a line starts, and the format's name.
_OTHER_FORMATS = {
    re.compile(r'\s*\{\s*"[^"]*"\s*:'): "JSON Lines",
    re.compile(r"\d+ \|\|\| "): "an n-best list",
    re.compile(r"\s*+[^\t]++\t\s*+\S"): "a table with several columns",
}
_TOKENISATIONS = {
    re.compile(r"@@ |▁"): "still split into subwords",
    re.compile(r" \.\s*+$"): "tokenised, with a space before the full stop",
}


class Evaluator:
    """Scores the outputs of any number of systems on one test set.

    A task that sacreBLEU scores counts every line, as that program does with the same files. Any other counts only the
    usable examples.
    """

    def __init__(self, corpus: ResolvedCorpus, data: DataConfig, command: str = "") -> None:
        """`command` is the program of the metric of that name."""
        self.command = command
        self.name, self.options, self.task = corpus.name, corpus.options(data), tasks.get(data.task)
        self.examples = self._read(corpus, data)
        if self.task.is_scored_by_sacrebleu:
            self._check_pairs()
            self._has_text = list(map(_has_any_text, self.examples))
            self._is_scored = [True] * len(self.examples)
        else:
            self._report_unusable()
            self._has_text = self._is_scored = [not example.drop_reason for example in self.examples]
        if all(example.drop_reason for example in self.examples):
            raise UserError(f"{self.name} has no pair with two non-empty sides. Give another {argument('test')}.")
        self.sources: list[Line] = []  # The model's input for each of `examples`.
        for example, is_scored in zip(self.examples, self._is_scored, strict=True):
            if streams.extra_streams_of(example.streams):
                self.sources.append(example.streams)
            else:
                self.sources.append(example.source if is_scored else "")
        self._scored_examples = list(itertools.compress(self.examples, self._is_scored))
        self.references = [example.references for example in self._scored_examples]
        self._metric_set = self.task.metric_set(self._scored_examples, data.target_lang, command)
        self._normal_form = self._metric_set.eval_set.normal_form

    @property
    def sacrebleu(self) -> SacreBleuScores:
        return self._metric_set.eval_set.sacrebleu

    @property
    def sentences(self) -> int:
        """The number of examples, not counting blank lines."""
        return sum(self._has_text)

    def _read(self, corpus: ResolvedCorpus, data: DataConfig) -> list[Example]:
        """Returns the examples in the model's direction. A multilingual prepared folder or held-out set has several."""
        all_examples = list(itertools.chain.from_iterable(examples_from_primary(lambda: corpus.open(data))))
        examples = [example for example in all_examples if is_for(example, data)]
        if len(examples) < len(all_examples):
            counts, direction = (len(examples), len(all_examples)), f"{data.source_lang}:{data.target_lang}"
            log.info("%s: scoring the %d of its %d pairs for %s.", self.name, *counts, direction)
        if len(directions := sorted({example.direction for example in examples})) > 1:
            raise UserError(
                f"{self.name} mixes the directions {', '.join(directions)}. "
                f"Choose one, with {argument('source_lang')} and {argument('target_lang')}."
            )
        if any(example.fault in NOT_PAIRS for example in examples):
            drop_counts = DropCounts()
            examples = list(drop_counts.usable(examples))
            drop_counts.report(self.name)
        return examples

    def _report_unusable(self) -> None:
        drop_counts = DropCounts()
        list(drop_counts.usable(example for example in self.examples if example.fault or _has_any_text(example)))
        if drop_counts.dropped:
            drop_counts.report(self.name)

    def _check_pairs(self) -> None:
        for example in self.examples:
            if example.fault in ("extra_tab", "extra_cell"):
                raise UserError(f"{example.place}: this row has more cells than the others. Correct or remove it.")
        notices = Notices()
        for example in self.examples:
            has_source, has_reference = example.source.strip(), any(map(str.strip, example.references))
            if has_source and not has_reference:
                notices.add(example.line, "the test set has no reference, so any translation lowers BLEU.")
            elif has_reference and not has_source:
                notices.add(example.line, "the test set has no source, so an empty translation lowers the scores.")
        notices.close()

    def scores(self, system: str, hypotheses: Sequence[str], metrics: Sequence[str] = ()) -> dict[str, Value]:
        """Returns the task's usual scores and `metrics`, given one of the `hypotheses` for each of `sources`.

        A metric that scores each sentence gives a list.
        """
        hypotheses = list(itertools.compress(hypotheses, self._is_scored))
        if note := self._normal_form.note(hypotheses):
            log.warning("%s: %s", system, note)
        if not self.task.writes_free_text:
            self._check_output_labels(hypotheses)
        names = dict.fromkeys([*self.task.test_metrics, *metrics, *([COMMAND] if self.command else [])])
        return hosts.from_primary(lambda: self._metric_set.values(hypotheses, names))

    def signatures(self) -> dict[str, str]:
        """Returns sacreBLEU's signature of each metric that has one."""
        return self.sacrebleu.signatures() if self.task.is_scored_by_sacrebleu else {}

    def training_overlap(self, runs: Sequence[Run]) -> tuple[float, float]:
        """Returns the percentage of the sentences that `runs` were trained on, with and without near-copies.

        A run whose prepared data is gone counts for nothing.
        """
        examples = [example for example in self.examples if not example.drop_reason]
        exact, near = np.zeros((2, len(examples)), bool)
        for run in runs:
            if not run.has_prepared_data:
                continue
            try:
                matches = run.find_trained_on(examples)
            except UserError as error:
                log.warning("%s cannot be compared with the training data: %s", self.name, error)
                continue
            exact, near = exact | matches.exact, near | matches.near
            if (percent := 100 * matches.near.mean()) >= _WARNED_OVERLAP:
                log.warning(
                    "%s overlaps the training data of %s: %.1f%% of its sentences (%d of %d; %d exact copies and %d "
                    "near-copies) were trained on, so the scores are higher than on new text. The first is at %s.",
                    self.name,
                    run.workdir.path,
                    percent,
                    matches.near.sum(),
                    len(examples),
                    matches.exact.sum(),
                    (matches.near & ~matches.exact).sum(),
                    examples[matches.near.argmax()].place,
                )
        return 100 * float(near.mean()), 100 * float(exact.mean())

    def check_reference_labels(self, model_labels: Sequence[str]) -> None:
        """Warns of the examples that have a label which the model cannot write."""
        notices, known = Notices(), set(self._normal_form(model_labels))
        for example in self._scored_examples:
            if not known.issuperset(self._labels(example.target)):
                notices.add(example.line, "the test set has a label that the model does not know.")
        notices.close()

    def _labels(self, output: str) -> list[str]:
        return self._normal_form(self.task.labels_of(output))

    def _check_output_labels(self, hypotheses: Sequence[str]) -> None:
        notices, all_predicted, all_gold = Notices(), set[str](), set[str]()
        for example, hypothesis in zip(self._scored_examples, hypotheses, strict=True):
            predicted, gold = self._labels(hypothesis), self._labels(example.target)
            all_predicted.update(predicted)
            all_gold.update(gold)
            if len(predicted) != len(gold):
                notices.add(example.line, "the output for this sentence of the test set has not one tag for each word.")
        notices.close()
        if not all_predicted & all_gold:
            log.warning("No output is a label of %s, which has %s.", self.name, ", ".join(sorted(all_gold)[:10]))

    def align_hypotheses(self, name: str, lines: list[str]) -> list[str]:
        """Returns a hypothesis for each of `examples`, from the `lines` of the file `name`.

        The file may have a line for each blank line of the test set, or for none.
        """
        if self.task.is_scored_by_sacrebleu:
            self._check_form(name, [line for line in lines if line.strip()])
        return self._join_verse_ranges(self._one_line_per_example(name, lines))

    def _one_line_per_example(self, name: str, lines: list[str]) -> list[str]:
        if len(lines) == len(self.examples):
            return lines
        last_with_text = max(number for number, has_text in enumerate(self._has_text, 1) if has_text)
        if len(lines) >= last_with_text and not any(line.strip() for line in lines[last_with_text:]):
            return lines[:last_with_text] + [""] * (len(self.examples) - last_with_text)
        if len(lines) >= self.sentences and not any(line.strip() for line in lines[self.sentences :]):
            remaining = iter(lines)
            return [next(remaining) if has_text else "" for has_text in self._has_text]
        raise UserError(
            f"{name} has {len(lines)} lines but {self.name} has {len(self.examples)}. "
            "Give one translation for each line of the test set, in its order."
        )

    def _join_verse_ranges(self, hypotheses: list[str]) -> list[str]:
        """Moves the translations of a `<range>` to its first verse, where the test set has put their sources."""
        joined, first_verse = list(hypotheses), 0
        for index, example in enumerate(self.examples):
            if example.fault != "in_range":
                first_verse = index
                continue
            verses = joined[first_verse].strip(), joined[index].strip()
            joined[first_verse], joined[index] = " ".join(verse for verse in verses if verse not in ("", RANGE)), ""
        return joined

    def _check_form(self, name: str, hypotheses: Sequence[str]) -> None:
        """Looks for what most hypotheses have and most references lack, for it would spoil the scores with no sign."""
        references = [example.target for example in self.examples if example.target.strip()]
        for pattern, format_name in _OTHER_FORMATS.items():
            if _mostly(pattern.match, hypotheses) and not _mostly(pattern.match, references):
                raise UserError(
                    f"{name} is {format_name}, and {argument('hypotheses')} takes only translations. "
                    "Give plain text, with one translation on each line."
                )
        for pattern, state in _TOKENISATIONS.items():
            if _mostly(pattern.search, hypotheses) and not _mostly(pattern.search, references):
                log.warning("%s is %s, and the references are not. That lowers its scores: detokenise it.", name, state)


def _has_any_text(example: Example) -> bool:
    return any(text.strip() for text in example.streams.values())


def _mostly(condition: Callable[[str], object], lines: Sequence[str]) -> bool:
    return 2 * sum(bool(condition(line)) for line in lines) > len(lines)
