"""The job's later stages: it trains, scores the verses that were held out, and drafts."""

import contextlib
import itertools
import logging
import os
import random
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nmt_jax import api
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.keys import Settings
from nmt_jax.config.layers import Layers
from nmt_jax.config.loading import read_run_config
from nmt_jax.corpora.verses.passages import Bible, Passage
from nmt_jax.data import near_copies
from nmt_jax.errors import UserError
from nmt_jax.inference.translator import Translator
from nmt_jax.io import reading, writing
from nmt_jax.metrics.sacrebleu_scores import SacreBleuScores
from nmt_jax.scripture import training_plan
from nmt_jax.scripture.books import assemble_book
from nmt_jax.scripture.drafting import Draft, Drafter, NormalForm, detect_normal_form, mean_confidence
from nmt_jax.scripture.job import MAX_HELD_OUT
from nmt_jax.scripture.outputs import DRAFTS_FOLDER, SPLIT_FILES, TRANSLATED_FILE, Outputs
from nmt_jax.scripture.prepare import Pair, PreparedJob, aligned_files, pretranslation_record
from nmt_jax.scripture.selection import SelectedCorpus
from nmt_jax.scripture.usfm_writer import UsfmWriter
from nmt_jax.training.config_layers import user_layers

log = logging.getLogger(__name__)


class Scores(NamedTuple):
    """The quality of the drafts of the held-out rows."""

    rows: int
    chrf_plus_plus: float
    bleu: float


class Build:
    """A prepared job in its workdir. Call `train`, and give the drafter that it returns to `score` and `draft`."""

    def __init__(self, prepared: PreparedJob, workdir: Workdir) -> None:
        self._prepared, self._job, self._workdir = prepared, prepared.job, workdir
        self._pairs = [*prepared.rows, *prepared.terms]
        if not (self._pairs or self._job.parent):
            raise UserError(
                f"{self._job.file} selects no row with text on both sides, and parent_model_name is null, so there is "
                "nothing to draft with. Select some translated text, or leave parent_model_name out."
            )
        self._held_out = _choose_held_out(prepared.rows, self._job.max_held_out, self._job.seed)

    def train(self, overwrite: bool, started: float) -> Drafter:
        """Trains or resumes, and opens the model. With no pairs, that is the parent as it is.

        `train.minutes` counts from `started`, on the monotonic clock.
        """
        job = self._job
        if self._pairs:
            model = os.fspath(self._workdir.path)
            api.train_from_layers(self._layers(overwrite), model, overwrite=overwrite, started=started)
            devices = read_run_config(self._workdir.config).mesh.devices
        else:
            model = job.parent
            devices = Layers(file=self._plan_training(), flags=job.settings).partial().mesh.devices
            log.info("There is no pair to train on, so %s drafts as it is.", job.parent)
        source_lang, target_lang = job.languages
        translator = Translator(
            model, source_lang=source_lang, target_lang=target_lang, prefix=job.prefix, devices=devices
        )
        return Drafter(translator, trained_on_verses=bool(self._prepared.rows), beam=job.beam)

    def score(self, drafter: Drafter) -> Scores | None:
        """Drafts and scores the held-out rows, if there are any."""
        if not self._held_out:
            return None
        sources, references = zip(*self._held_out, strict=True)
        drafts = drafter.draft_texts(dict.fromkeys(sources, "A held-out row"), detect_normal_form(references))
        hypotheses = [drafts[source].text for source in sources]
        scores = SacreBleuScores([[reference] for reference in references])
        return Scores(len(hypotheses), scores.chrf_plus_plus(hypotheses), scores.bleu(hypotheses))

    def draft(self, drafter: Drafter) -> list[str]:
        """Translates the selected rows, writes them as JSON and as books, and returns the paths of those files."""
        records: list[dict[str, Any]] = []
        books: dict[str, bytes] = {}
        for corpus in self._prepared.corpora:
            form = self._normal_form(corpus)
            names = {
                passage: entry.refs[0] for entry in corpus.to_draft for passage in entry.row.sources if passage.text
            }
            if names:
                log.info("Translating %d rows of the corpus %s.", len(corpus.to_draft), corpus.id)
            drafts = drafter.draft_passages(names, form)
            records += _pretranslations(corpus, drafts)
            books |= self._assemble_books(corpus, drafts, drafter, form)
        if empty := [record["refs"][0] for record in records if not record["translation"]]:
            log.warning("The model wrote nothing for %d row(s), first %s.", len(empty), empty[0])
        outputs = Outputs(self._workdir)
        contents = {TRANSLATED_FILE: writing.json_bytes(records), **books}
        contents = {outputs.name_for_draft(name, content): content for name, content in contents.items()}
        outputs.write(contents)
        return [os.fspath(outputs.path(name)) for name in contents]

    def _layers(self, overwrite: bool) -> Layers:
        """Returns the run's config layers. A run that has begun keeps the plan in its saved config."""
        resumes = not overwrite and self._workdir.holds_run() and self._workdir.steps()
        plan = {} if resumes else self._plan_training()
        # A run of release 0.1.0 kept only exact copies out of training, and goes on with the same split.
        splits_near_copies = not resumes or reading.read_json(self._workdir.data).get("splits_near_copies", False)
        return user_layers(plan, {**self._write_split(splits_near_copies), **self._job.settings})

    def _plan_training(self) -> Settings:
        workload = training_plan.Workload(
            pairs=len(self._pairs),
            target_bytes=sum(len(target.encode()) for _, target in self._pairs),
            bytes_to_draft=sum(len(entry.row.source.encode()) for entry in self._prepared.to_draft),
        )
        machine = training_plan.Machine.detect(self._job.devices)
        parent = training_plan.shape_of(self._job.parent) if self._job.parent else None
        # Drafts are of clean, whole verses, and their names are to be transliterated, not copied.
        return {"data.augment": False, **training_plan.choose_plan(self._job.settings, parent, workload, machine)}

    def _write_split(self, splits_near_copies: bool) -> Settings:
        """Writes the training and the validation set, and returns the settings that name them."""
        held_out_sources = {source for source, _ in self._held_out}
        train = [(source, target) for source, target in self._pairs if source not in held_out_sources]
        if splits_near_copies and held_out_sources:
            train = _without_near_copies(train, held_out_sources)
        dev = self._held_out or self._pairs[:MAX_HELD_OUT]  # With none to spare, it validates on what it learns.
        outputs = Outputs(self._workdir)
        outputs.write(aligned_files(SPLIT_FILES["train"], train) | aligned_files(SPLIT_FILES["dev"], dev))
        if not self._held_out:
            log.warning("There are too few rows to hold any out, so the scores say nothing of new text.")

        def corpus(split: str) -> str:
            return ",".join(os.fspath(outputs.path(name)) for name in SPLIT_FILES[split])

        return {
            "data.train": (corpus("train"),),
            "data.dev": (corpus("dev"),),
            "data.source_lang": self._job.languages[0],
            "data.target_lang": self._job.languages[1],
            "data.drop_dev_overlap": False,
        }

    def _normal_form(self, corpus: SelectedCorpus) -> NormalForm | None:
        """Returns the target's Unicode normalisation. If the job has read none of its text, its first books show it."""
        texts = [row.target for row in corpus.rows if row.target] or [target for _, target in self._pairs]
        target = corpus.bibles[1] if corpus.bibles else None
        if target and not texts:
            with contextlib.suppress(UserError):
                texts = [passage.text for book in target.books[:3] for passage in target.passages(book)]
        return detect_normal_form(texts, target.normalisation if target else "")

    def _assemble_books(
        self, corpus: SelectedCorpus, drafts: Mapping[Passage, Draft], drafter: Drafter, form: NormalForm | None
    ) -> dict[str, bytes]:
        """Returns the USFM of each book of `corpus` that has a draft, by its path in the workdir."""
        if not corpus.bibles:
            return {}
        source, target = corpus.bibles
        if kept := sum(bool(entry.row.target) for entry in corpus.to_draft):
            log.info("The target has text in %d of those rows, and the USFM keeps it in place of the draft.", kept)
        notes: dict[str, Draft] | None = None if self._job.notes == "drop" else {}
        if self._job.notes == "translate":
            notes = drafter.draft_texts(_notes_in(source, drafts), form)
        writer = UsfmWriter(drafts, notes, keeps_styles=self._job.styles == "keep")
        books = {}
        for book in sorted({place.book for entry in corpus.to_draft for place in entry.row.places}):
            rows = [row for row in corpus.rows if any(place.book == book for place in row.places)]
            usfm = assemble_book(book, source, target, rows, writer)
            books[f"{self._drafts_folder(corpus)}/{target.file_name(book)}"] = usfm.encode()
        return books

    def _drafts_folder(self, corpus: SelectedCorpus) -> str:
        """Returns the folder of a corpus's books, which is one of its own if several corpora have books to draft."""
        corpora = self._prepared.corpora
        if sum(bool(other.bibles and other.to_draft) for other in corpora) <= 1:
            return DRAFTS_FOLDER
        number = [other.id for other in corpora].index(corpus.id) + 1
        return f"{DRAFTS_FOLDER}/{number}-{re.sub(r'[^A-Za-z0-9_-]', '_', corpus.id)[:60]}"


def _pretranslations(corpus: SelectedCorpus, drafts: Mapping[Passage, Draft]) -> list[dict[str, Any]]:
    records = []
    for entry in corpus.to_draft:
        row_drafts = [drafts[passage] for passage in entry.row.sources if passage.text]
        text = " ".join(draft.text for draft in row_drafts if draft.text)
        confidence = float(f"{mean_confidence(row_drafts):.4g}")
        records.append({**pretranslation_record(corpus, entry, text), "confidence": confidence})
    return records


def _notes_in(source: Bible, drafts: Mapping[Passage, Draft]) -> dict[str, str]:
    """Returns the prose of each note in the drafted passages, with a name for it in warnings."""
    names = {}
    for book in map(source.read, {passage.places[0].book for passage in drafts}):
        for piece in book.pieces:
            if piece.role == "note" and piece.passage >= 0 and (passage := book.passages[piece.passage]) in drafts:
                names[piece.usfm.strip()] = f"A note at {passage.places[0]}"
    return names


def _choose_held_out(rows: Sequence[Pair], limit: int, seed: int) -> list[Pair]:
    """Returns one row in twenty, up to `limit`, with no source twice."""
    distinct = list({source: (source, target) for source, target in rows}.values())
    count = min(limit, max(1, len(distinct) // 20)) if len(distinct) > 1 else 0
    return [distinct[index] for index in sorted(random.Random(seed).sample(range(len(distinct)), count))]


def _without_near_copies(pairs: list[Pair], held_out_sources: set[str]) -> list[Pair]:
    """Drops verses that repeat a held-out one with other numbers, as in Numbers 7. They would inflate the scores."""
    keys = near_copies.near_copy_keys([source for source, _ in pairs])
    is_copy = near_copies.is_among(keys, near_copies.near_copy_keys(sorted(held_out_sources)))
    if not is_copy.any() or 2 * is_copy.sum() > len(pairs):  # Training warns of copies that are too many to leave out.
        return pairs
    log.info("%d rows are near-copies of held-out rows, and are not trained on.", is_copy.sum())
    return list(itertools.compress(pairs, ~is_copy))
