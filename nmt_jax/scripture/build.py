"""The job's later stages: it trains, tests the model on the chapters that were held out, drafts, and judges."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from machine.scripture import book_number_to_id

from nmt_jax import api
from nmt_jax.checkpoints import pretrained
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.keys import Settings
from nmt_jax.config.layers import Layers
from nmt_jax.config.loading import read_run_config
from nmt_jax.corpora.verses.numbering import Renumbering
from nmt_jax.corpora.verses.passages import Bible, Passage
from nmt_jax.errors import UserError, argument
from nmt_jax.inference import notices
from nmt_jax.inference.translator import Translator
from nmt_jax.io import writing
from nmt_jax.metrics.sacrebleu_scores import SacreBleuScores
from nmt_jax.scripture import messages, quality, ranges, review, training_plan
from nmt_jax.scripture.blocks import split_into_blocks
from nmt_jax.scripture.books import assemble_book
from nmt_jax.scripture.drafting import Draft, Drafter, detect_normal_form, join_drafts
from nmt_jax.scripture.house_style import HouseStyle
from nmt_jax.scripture.imprint import Imprint, with_earlier_chapters
from nmt_jax.scripture.outputs import DRAFTS_FOLDER, QUALITY_FILE, REVIEW_FILE, TRANSLATED_FILE, Outputs
from nmt_jax.scripture.prepare import PreparedJob
from nmt_jax.scripture.pretranslations import target_record
from nmt_jax.scripture.quality import QualityPredictor, ScoredDraft
from nmt_jax.scripture.review import ReviewedRow, ReviewedText
from nmt_jax.scripture.selection import NamedRow, SelectedCorpus
from nmt_jax.scripture.split import Split, corpus_settings
from nmt_jax.scripture.usfm_writer import UsfmWriter
from nmt_jax.training.config_layers import user_layers

log = logging.getLogger(__name__)


class Calibration(NamedTuple):
    """The quality of the drafts of the held-out rows, and what that lets us predict."""

    rows: int
    chrf_plus_plus: float
    bleu: float
    chrf3: float
    predictor: QualityPredictor

    def summary(self) -> str:
        return (
            f"On {self.rows} held-out rows: chrF++ {self.chrf_plus_plus:.1f}, BLEU {self.bleu:.1f}. "
            f"Their chrF3, by which drafts are judged, is {self.chrf3:.1f}."
        )


class Outcome(NamedTuple):
    verdicts: Sequence[str]  # One for each book.
    files: Sequence[str]


class Build:
    """A prepared job in its workdir. Call `train`, and give the drafter that it returns to `calibrate` and `draft`."""

    def __init__(self, prepared: PreparedJob, workdir: Workdir, overwrite: bool) -> None:
        self._prepared, self._job, self._workdir, self._overwrite = prepared, prepared.job, workdir, overwrite
        self._trains = self._job.trains and bool(prepared.usable or prepared.terms)
        if not (self._trains or self._job.parent):
            raise UserError(
                "There is no verse with text on both sides to learn from, and no parent, so there is nothing to draft "
                "with. Give a target with some translated books, or a parent."
            )
        self._resumes = bool(self._trains and not overwrite and workdir.holds_run() and workdir.steps())
        if self._resumes:
            self._check_same_parent()
        self._has_learnt = False  # Whether training has given a better model than the parent.
        self._stored_split = Split.read(Outputs(workdir), prepared) if self._resumes else None
        self._split = self._stored_split or Split.choose(prepared)

    def train(self, started: float) -> Drafter:
        """Trains or resumes, and opens the model. With nothing to train on, that is the parent as it is.

        `train.minutes` counts from `started`, on the monotonic clock.
        """
        job = self._job
        if self._trains:
            model, layers, callbacks = os.fspath(self._workdir.path), self._layers(), [messages.ProgressLines()]
            try:
                api.train_from_layers(layers, model, overwrite=self._overwrite, started=started, callbacks=callbacks)
            except UserError as error:
                raise type(error)(self.reword(str(error))) from None
            devices = read_run_config(self._workdir.config).mesh.devices
        else:
            model = job.parent
            devices = Layers(file=self._plan_training(), flags=job.settings).partial().mesh.devices
            log.info("Nothing is trained, so %s drafts as it is.", job.parent)
        source_lang, target_lang = job.languages
        translator = Translator(
            model, source_lang=source_lang, target_lang=target_lang, prefix=job.prefix, devices=devices
        )
        self._has_learnt = self._trains and translator.step > 0
        return Drafter(translator, [entry.row.source for entry in self._prepared.usable if self._trains], job.beam)

    def reword(self, message: str) -> str:
        """Returns a message of the trainer in terms of verses."""

        def verse_at(part: str, line: int) -> str:
            pairs = (self._split.train if part == "train" else self._split.held_out)[line - 1 : line]
            rows = self._prepared.rows
            return next((entry.label for entry in rows if (entry.row.source, entry.row.target) in pairs), "")

        return messages.reword(message, verse_at)

    def calibrate(self, drafter: Drafter) -> Calibration | None:
        """Drafts and scores the held-out rows, if there are any."""
        if not self._split.held_out:
            return None
        sources, references = zip(*self._split.held_out, strict=True)
        with notices.silenced():
            drafts = drafter.draft_texts(dict.fromkeys(sources, ""), detect_normal_form(references))
        texts, scores = [drafts[source].text for source in sources], SacreBleuScores([[text] for text in references])
        scored = list(map(ScoredDraft, sources, texts, drafter.score_tokens(sources, texts)))
        predictor = QualityPredictor(self._split.train, scored, references)
        return Calibration(len(texts), scores.chrf_plus_plus(texts), scores.bleu(texts), scores.chrf3(texts), predictor)

    def draft(self, drafter: Drafter, calibration: Calibration | None) -> Outcome:
        """Translates the selected rows, and writes them as JSON, as books, and on a page with their quality."""
        job, predictor = self._job, calibration.predictor if calibration else None
        is_rough = calibration is not None and calibration.rows < quality.FEWEST_TO_TRUST
        records: list[dict[str, Any]] = []
        contents: dict[str, bytes] = {}
        reviewed: list[ReviewedText] = []
        for corpus in (corpus for corpus in self._prepared.corpora if corpus.to_draft or corpus.trial):
            style = HouseStyle(corpus, [target for _, target in self._split.train], job.use_key_terms)
            entries = [*corpus.to_draft, *corpus.trial]
            log.info("Drafting %d verses and headings.", len(entries))
            drafts = style.draft(drafter, _labels_of_passages(entries))
            whole = [join_drafts(entry.row.sources, drafts) for entry in entries]
            rows, count = review.review_rows(entries, whole, style, drafter, predictor), len(corpus.to_draft)
            records += (
                target_record(corpus.id, entry, draft, job.lists_alignments)
                for entry, draft in zip(corpus.to_draft, whole, strict=False)
            )
            selected = {passage: drafts[passage] for passage in _labels_of_passages(corpus.to_draft)}
            contents |= self._assemble_books(corpus, selected, rows[:count], drafter, style, is_rough)
            reviewed += review.by_book(corpus.id, rows[:count], reviewed, is_trial=False)
            reviewed += review.by_book(corpus.id, rows[count:], reviewed, is_trial=True)
        if empty := [record["refs"][0] for record in records if not record["translation"]]:
            log.warning("The model wrote nothing for %d row(s), first %s.", len(empty), empty[0])

        verdicts, warnings = [book.verdict() for book in reviewed], list(self._prepared.warnings)
        if reviewed and calibration and is_rough:
            verdicts.append(
                f"These predictions may be far too hopeful, for only {calibration.rows} verse(s) could be held out."
            )
            warnings.append(verdicts[-1])
        facts = [f"The drafts are by {self._describe_model()}.", *([calibration.summary()] if calibration else [])]
        contents = {
            TRANSLATED_FILE: writing.json_bytes(records),
            **contents,
            QUALITY_FILE: writing.json_bytes(review.quality_record(reviewed)),
            REVIEW_FILE: review.review_page(reviewed, job.languages, facts, warnings),
        }
        outputs = Outputs(self._workdir)
        contents = {outputs.name_for_draft(name, content): content for name, content in contents.items()}
        outputs.write(contents)
        return Outcome(verdicts, [os.fspath(outputs.path(name)) for name in contents])

    def _check_same_parent(self) -> None:
        parent = read_run_config(self._workdir.config).init.model
        if bool(parent) != bool(self._job.parent):
            raise UserError(
                f"The model in {self._workdir.path} was trained from {parent or 'nothing'}. To use it again, give "
                f"{argument('parent', parent or 'none')}. To replace it, add {argument('overwrite', True)}."
            )

    def _layers(self) -> Layers:
        """Returns the run's config layers. A run that has begun keeps its split, and the plan in its saved config."""
        plan, outputs = {} if self._resumes else self._plan_training(), Outputs(self._workdir)
        if not self._stored_split:
            self._split.write(outputs)
        languages = dict(zip(("data.source_lang", "data.target_lang"), self._job.languages, strict=True))
        return user_layers(plan, {**corpus_settings(outputs), **languages, **self._job.settings})

    def _plan_training(self) -> Settings:
        pairs = self._split.train if self._trains else []
        entries = [entry for corpus in self._prepared.corpora for entry in (*corpus.to_draft, *corpus.trial)]
        workload = training_plan.Workload(
            pairs=len(pairs),
            target_bytes=sum(len(target.encode()) for _, target in pairs),
            bytes_to_draft=sum(len(entry.row.source.encode()) for entry in entries),
        )
        machine = training_plan.Machine.detect(self._job.devices)
        parent = training_plan.shape_of(self._job.parent) if self._job.parent else None
        # Drafts are of clean, whole verses, and their names are to be transliterated, not copied.
        return {"data.augment": False, **training_plan.choose_plan(self._job.settings, parent, workload, machine)}

    def _describe_model(self) -> str:
        """Names the model without its path, which a draft would carry to other people."""
        parent, verses = self._job.parent.removeprefix(pretrained.PREFIX), f"{len(self._prepared.usable):,} verses"
        path = PurePath(parent)
        name = (path.parent if path.name == "model" else path).name if path.is_absolute() else parent
        if not parent:
            return f"a model that nmt-jax trained from nothing on {verses}"
        return (
            f"the model {name}, fine-tuned on {verses}" if self._has_learnt else f"the model {name}, with no training"
        )

    def _assemble_books(
        self,
        corpus: SelectedCorpus,
        drafts: Mapping[Passage, Draft],
        reviewed: Sequence[ReviewedRow],
        drafter: Drafter,
        style: HouseStyle,
        is_rough: bool,
    ) -> dict[str, bytes]:
        """Returns the USFM of each book of `corpus` that has a draft, by its path in the workdir."""
        if not corpus.bibles:
            return {}
        source, target = corpus.bibles
        new = [row for row in reviewed if not row.entry.row.target or row.entry.row.untranslated_places]
        if kept := len(reviewed) - len(new):
            log.info("The target has text in %d of those rows, and the USFM keeps it in place of the draft.", kept)
        notes: dict[str, Draft] | None = None if self._job.notes == "drop" else {}
        if self._job.notes == "translate":
            notes = drafter.draft_texts(_notes_in(source, drafts), style.form)
        writer = UsfmWriter(drafts, notes, keeps_styles=self._job.styles == "keep")
        books = {}
        for book in sorted({place.book for entry in corpus.to_draft for place in entry.row.places}):
            rows = [row for row in corpus.rows if any(place.book == book for place in row.places)]
            usfm = assemble_book(book, source, target, rows, writer, ranges.completions(rows, drafts))
            in_book = ReviewedText("", [row for row in new if row.entry.row.places[0].book == book])
            labels = {
                number: chapter.label + ", by a rough estimate" * is_rough
                for number, chapter in in_book.chapters().items()
                if chapter.has_verses
            }
            imprint, own = Imprint(source.title, self._describe_model(), labels, bool(in_book.rows)), target.read(book)
            usfm = imprint.apply(usfm, book_number_to_id(book), "".join(piece.raw for piece in own.pieces[:5]))
            name = f"{self._drafts_folder(corpus)}/{target.file_name(book)}"
            if labels and (earlier := Outputs(self._workdir).unchanged_content(name)):
                usfm = with_earlier_chapters(usfm, earlier.decode(), _begun_chapters(target, book))
            books[name] = usfm.encode()
        return books

    def _drafts_folder(self, corpus: SelectedCorpus) -> str:
        """Returns the folder of a corpus's books, which is one of its own if several corpora have books to draft."""
        if sum(bool(other.bibles and other.to_draft) for other in self._prepared.corpora) <= 1:
            return DRAFTS_FOLDER
        number = [other.id for other in self._job.corpora].index(corpus.id) + 1
        return f"{DRAFTS_FOLDER}/{number}-{re.sub(r'[^A-Za-z0-9_-]', '_', corpus.id)[:60]}"


def _labels_of_passages(entries: Sequence[NamedRow]) -> dict[Passage, str]:
    return {passage: entry.label for entry in entries for passage in entry.row.sources if passage.text}


def _begun_chapters(target: Bible, book: int) -> set[int]:
    """Returns the chapters in which the target has more than markers, with 0 for what precedes the first."""
    same = Renumbering(target.versification, target.versification)
    blocks = split_into_blocks(target.read(book), book, same)
    return {block.position.chapter for block in blocks if block.has_content and block.pieces[0].role != "book"}


def _notes_in(source: Bible, drafts: Mapping[Passage, Draft]) -> dict[str, str]:
    """Returns the prose of each note in the drafted passages, with a name for it in warnings."""
    names = {}
    for book in map(source.read, {passage.places[0].book for passage in drafts}):
        for piece in book.pieces:
            if piece.role == "note" and piece.passage >= 0 and (passage := book.passages[piece.passage]) in drafts:
                names[piece.usfm.strip()] = f"A note at {passage.places[0]}"
    return names
