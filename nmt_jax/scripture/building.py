"""The job's later stages: it trains, scores the verses that were held out, and drafts."""

import contextlib
import dataclasses
import itertools
import logging
import os
import random
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from nmt_jax import api, runtime
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.loading import from_record
from nmt_jax.corpora.verses.passages import Passage
from nmt_jax.data import near_copies
from nmt_jax.errors import UserError
from nmt_jax.inference import load
from nmt_jax.inference.tasks import engine_for
from nmt_jax.io import reading, writing
from nmt_jax.metrics.sacrebleu_scores import SacreBleuScores
from nmt_jax.records import Direction
from nmt_jax.scripture import preparing, training_plan
from nmt_jax.scripture.books import drafted_book
from nmt_jax.scripture.drafting import Draft, Drafter, mean_confidence, normal_form
from nmt_jax.scripture.filling import Filler
from nmt_jax.scripture.outputs import DRAFTS, SPLIT_FILES, TRANSLATED, Outputs
from nmt_jax.scripture.preparing import Pair, Prepared
from nmt_jax.scripture.selecting import Selected

log = logging.getLogger(__name__)

_HELD_OUT = 250


class Scores(NamedTuple):
    rows: int
    chrf_plus_plus: float
    bleu: float


@dataclasses.dataclass
class Build:
    prepared: Prepared
    workdir: Workdir

    def __post_init__(self) -> None:
        job = self.prepared.job
        self._pairs = [*self.prepared.rows, *self.prepared.terms]
        if not (self._pairs or job.parent):
            raise UserError(
                f"{job.file} selects no row with text on both sides, and parent_model_name is null, so there is "
                "nothing to draft with. Select some translated text, or leave parent_model_name out."
            )
        self._held_out: list[Pair] = []
        self._given = {"seed": job.seed, "train.metrics": ("chrf", "bleu"), **job.config}
        self._given |= {"init.model": job.parent} if job.parent else {}
        runtime.configure_process(self._given.get("mesh.devices", ()))

    def train(self, overwrite: bool, started: float) -> Drafter:
        """A run that has begun keeps its recipe. With no pairs, the parent drafts as it is."""
        job, settings = self.prepared.job, self._given
        resumes = not overwrite and self._pairs and self.workdir.holds_run() and self.workdir.steps()
        if not resumes:
            settings = self._fitted()
        if self._pairs:
            # A run of release 0.1.0 kept only exact copies out of training, and goes on with the same split.
            splits_near_copies = not resumes or reading.read_json(self.workdir.data).get("splits_near_copies", False)
            self._held_out = _held_out(self.prepared.rows, job.config.get("data.held_out", _HELD_OUT), job.seed)
            settings = api.gather(None, {**self._data(splits_near_copies), **settings})
            api.train_with(settings, os.fspath(self.workdir.path), overwrite, started)
            settings = from_record(reading.read_json(self.workdir.config))[0]
        else:
            log.info("There is no pair to train on, so %s drafts as it is.", job.parent)
        model = os.fspath(self.workdir.path) if self._pairs else job.parent
        options = load.LoadOptions(devices=settings.get("mesh.devices", ()))
        direction = Direction(*job.languages, job.config.get("data.prefix"))
        running = load.load_model(model, None, None, direction, options=options)
        return Drafter(engine_for(running), bool(self.prepared.rows), job.config.get("decode.beam"))

    def score(self, drafter: Drafter) -> Scores | None:
        if not self._held_out:
            return None
        sources, targets = zip(*self._held_out, strict=True)
        drafts = drafter.texts(dict.fromkeys(sources, "A held-out row"), normal_form(targets))
        texts, overlap = [drafts[source].text for source in sources], SacreBleuScores([[own] for own in targets])
        return Scores(len(texts), overlap.chrf_plus_plus(texts), overlap.bleu(texts))

    def draft(self, drafter: Drafter) -> list[str]:
        """Returns the files that it has written."""
        records: list[dict[str, Any]] = []
        books: dict[str, bytes] = {}
        for corpus in self.prepared.corpora:
            form = self._form(corpus)
            named = {own: wanted.refs[0] for wanted in corpus.wanted for own in wanted.row.sources if own.text}
            if named:
                log.info("Translating %d rows of the corpus %s.", len(corpus.wanted), corpus.id)
            drafts = drafter.passages(named, form)
            for wanted in corpus.wanted:
                own = [drafts[passage] for passage in wanted.row.sources if passage.text]
                text = " ".join(draft.text for draft in own if draft.text)
                records.append(preparing.record(corpus, wanted, text) | {"confidence": _rounded(mean_confidence(own))})
            books |= self._books(corpus, drafts, drafter, form)
        if empty := [record["refs"][0] for record in records if not record["translation"]]:
            log.warning("The model wrote nothing for %d row(s), first %s.", len(empty), empty[0])
        outputs = Outputs(self.workdir)
        contents = {TRANSLATED: writing.json_bytes(records), **books}
        contents = {outputs.name_for_draft(name, content): content for name, content in contents.items()}
        outputs.write(contents)
        return [os.fspath(outputs.path(name)) for name in contents]

    def _form(self, corpus: Selected) -> str:
        """If the job has read none of the target's text, its first books show how it is normalised."""
        texts = [row.target for row in corpus.rows if row.target] or [target for _, target in self._pairs]
        target = corpus.bibles[1] if corpus.bibles else None
        if target and not texts:
            with contextlib.suppress(UserError):
                texts = [passage.text for book in target.books[:3] for passage in target.passages(book)]
        return normal_form(texts, target.normalisation if target else "")

    def _fitted(self) -> dict[str, Any]:
        job, to_draft = self.prepared.job, [own.row.source for _, own in self.prepared.wanted]
        sizes = (sum(len(text.encode()) for text in texts) for texts in ([pair[1] for pair in self._pairs], to_draft))
        machine = training_plan.Machine.this(self._given.get("mesh.devices", ()))
        parent = training_plan.shape_of(job.parent) if job.parent else None
        return training_plan.fit(self._given, parent, training_plan.Amounts(len(self._pairs), *sizes), machine)

    def _data(self, splits_near_copies: bool) -> dict[str, Any]:
        """With too few rows to spare one, the model is validated on what it learns."""
        held, outputs = {source for source, _ in self._held_out}, Outputs(self.workdir)
        rest, dev = [pair for pair in self._pairs if pair[0] not in held], self._held_out or self._pairs[:_HELD_OUT]
        if splits_near_copies and held:
            rest = _without_near_copies(rest, held)
        outputs.write(preparing.as_files(SPLIT_FILES["train"], rest) | preparing.as_files(SPLIT_FILES["dev"], dev))
        if not held:
            log.warning("There are too few rows to hold any out, so the scores say nothing of new text.")
        train, dev_set = (",".join(os.fspath(outputs.path(name)) for name in names) for names in SPLIT_FILES.values())
        return {**api.data_settings([train], [dev_set], *self.prepared.job.languages), "data.drop_dev_overlap": False}

    def _books(self, corpus: Selected, drafts: dict[Passage, Draft], drafter: Drafter, form: str) -> dict[str, bytes]:
        if not corpus.bibles:
            return {}
        (source, target), job = corpus.bibles, self.prepared.job
        if kept := sum(bool(wanted.row.target) for wanted in corpus.wanted):
            log.info("The target has text in %d of those rows, and the USFM keeps it in place of the draft.", kept)
        notes: dict[str, str] = {}
        for book in map(source.read, {own.places[0].book for own in drafts} if job.notes == "translate" else ()):
            for piece in (piece for piece in book.pieces if piece.role == "note" and piece.passage >= 0):
                if (passage := book.passages[piece.passage]) in drafts:
                    notes[piece.usfm.strip()] = f"A note at {passage.places[0]}"
        fill = Filler(drafts, None if job.notes == "drop" else drafter.texts(notes, form), job.styles == "keep")
        folder, found = [DRAFTS], {}
        if sum(bool(other.bibles and other.wanted) for other in self.prepared.corpora) > 1:
            number = [other.id for other in self.prepared.corpora].index(corpus.id) + 1
            folder.append(f"{number}-{re.sub(r'[^A-Za-z0-9_-]', '_', corpus.id)[:60]}")
        for number in sorted({place.book for wanted in corpus.wanted for place in wanted.row.places}):
            rows = [row for row in corpus.rows if any(place.book == number for place in row.places)]
            found["/".join([*folder, target.file_name(number)])] = drafted_book(
                number, source, target, rows, fill
            ).encode()
        return found


def _held_out(rows: Sequence[Pair], most: int, seed: int) -> list[Pair]:
    """One in twenty, with no source twice."""
    distinct = list({source: (source, target) for source, target in rows}.values())
    count = min(most, max(1, len(distinct) // 20)) if len(distinct) > 1 else 0
    return [distinct[at] for at in sorted(random.Random(seed).sample(range(len(distinct)), count))]


def _without_near_copies(pairs: list[Pair], held_out_sources: set[str]) -> list[Pair]:
    """Verses recur with other numbers and punctuation, as in Numbers 7, and such a copy would inflate the scores."""
    keys = near_copies.near_copy_keys([source for source, _ in pairs])
    is_copy = near_copies.among(keys, near_copies.near_copy_keys(sorted(held_out_sources)))
    if not is_copy.any() or 2 * is_copy.sum() > len(pairs):  # Training warns of copies that are too many to leave out.
        return pairs
    log.info("%d rows are near-copies of held-out rows, and are not trained on.", is_copy.sum())
    return list(itertools.compress(pairs, ~is_copy))


def _rounded(confidence: float) -> float:
    return float(f"{confidence:.4g}")
