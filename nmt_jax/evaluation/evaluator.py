"""A test set, and the scores of translations of it."""

import itertools
import logging
import re
from collections.abc import Sequence

import numpy as np

from nmt_jax import streams
from nmt_jax.config.schema import DataConfig
from nmt_jax.corpora import wmt
from nmt_jax.corpora.ranges import RANGE
from nmt_jax.corpora.tally import NOT_PAIRS, DropCounts
from nmt_jax.errors import UserError
from nmt_jax.evaluation.run_corpora import ResolvedCorpus, Run, is_for
from nmt_jax.inference.inputs import Input
from nmt_jax.inference.notices import Notices
from nmt_jax.inference.windows import examples_from_primary
from nmt_jax.metrics.metric_set import MetricSet
from nmt_jax.metrics.sacrebleu_scores import SacreBleuScores
from nmt_jax.records import Example

log = logging.getLogger(__name__)

_WARNED_OVERLAP = 1.0  # Percent. Any two sets of natural text share a few short sentences.
# What a file of hypotheses may hold in place of bare translations: how a line starts, and its name.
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
    """Translation scores every line, as sacreBLEU does with the same files. Other tasks score the usable examples."""

    def __init__(self, corpus: ResolvedCorpus, data: DataConfig) -> None:
        self._name, self.options = corpus.name, corpus.options(data)
        windows = examples_from_primary(lambda: corpus.open(data))
        self.examples = self._in_direction([example for window in windows for example in window], data)
        if any(example.fault in NOT_PAIRS for example in self.examples):
            self.examples = list((tally := DropCounts()).usable(self.examples))
            tally.report(self._name)
        self.translates = data.task == "translation"
        self._has_text = self._check_pairs() if self.translates else self._count_usable()
        if all(example.drop_reason for example in self.examples):
            raise UserError(f"{self._name} has no pair with two non-empty sides. Give another --test.")
        self._scored = [has_text or self.translates for has_text in self._has_text]
        self.sources: list[Input] = []
        for example, scored in zip(self.examples, self._scored, strict=True):
            if streams.extra_streams_of(example.streams):
                self.sources.append(example.streams)
            else:
                self.sources.append(example.source if scored else "")
        self.references = [example.references for example in itertools.compress(self.examples, self._scored)]
        self._judge = MetricSet(self.references, data.target_lang, data.task)

    @property
    def overlap(self) -> SacreBleuScores:
        return self._judge.overlap

    def _in_direction(self, examples: list[Example], data: DataConfig) -> list[Example]:
        """A multilingual prepared folder or held-out set mixes directions, and a model is scored on one at a time."""
        chosen = [example for example in examples if is_for(example, data)]
        if len(chosen) < len(examples):
            direction = f"{data.source_lang}:{data.target_lang}"
            log.info("%s: scoring the %d of its %d pairs for %s.", self._name, len(chosen), len(examples), direction)
        if len(directions := sorted({example.direction for example in chosen})) > 1:
            raise UserError(
                f"{self._name} mixes the directions {', '.join(directions)}. "
                "Choose one, with --source_lang and --target_lang."
            )
        return chosen

    def _count_usable(self) -> list[bool]:
        tally = DropCounts()
        rows = (example for example in self.examples if example.fault or any(map(str.strip, example.streams.values())))
        list(tally.usable(rows))
        if tally.dropped:
            tally.report(self._name)
        return [not example.drop_reason for example in self.examples]

    def _check_pairs(self) -> list[bool]:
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
        return [any(text.strip() for text in example.streams.values()) for example in self.examples]

    def scores(self, system: str, hypotheses: Sequence[str], metrics: Sequence[str] = ()) -> dict[str, float | str]:
        """`hypotheses` holds one translation for each of `sources`. The task's usual scores come with `metrics`."""
        hypotheses, judge = list(itertools.compress(hypotheses, self._scored)), self._judge
        if note := judge.normal_form.note(hypotheses):
            log.warning("%s: %s", system, note)
        scores: dict[str, float | str]
        if self.translates:
            scores = judge.overlap.scores(hypotheses)
        else:
            self._check_outputs(hypotheses)
            scores = {**judge.scores(hypotheses, ["accuracy", "f1"])}
        further_scores = judge.scores(hypotheses, [name for name in metrics if name not in scores])
        return {**scores, **further_scores, "sentences": sum(self._has_text)}

    def training_overlap(self, runs: Sequence[Run]) -> dict[str, float]:
        """The percentages of the sentences that `runs` were trained on, with and without near-copies, if there are any.

        A run whose prepared data is gone counts for nothing.
        """
        examples = [example for example in self.examples if not example.drop_reason]
        exact, near = np.zeros((2, len(examples)), bool)
        for run in (run for run in runs if run.has_prepared_data):
            try:
                matches = run.find_trained_on(examples)
            except UserError as error:
                log.warning("%s cannot be compared with the training data: %s", self._name, error)
                continue
            exact, near = exact | matches.exact, near | matches.near
            if 100 * matches.near.mean() >= _WARNED_OVERLAP:
                log.warning(
                    "%s overlaps the training data of %s: %.1f%% of its sentences (%d of %d; %d exact copies and %d "
                    "near-copies) were trained on, so the scores are higher than on new text. The first is at %s.",
                    *(self._name, run.workdir.path, 100 * matches.near.mean(), matches.near.sum(), len(examples)),
                    *(matches.exact.sum(), (matches.near & ~matches.exact).sum()),
                    examples[matches.near.argmax()].place,
                )
        if not near.any():
            return {}
        return {"training_overlap": 100 * float(near.mean()), "training_overlap_exact": 100 * float(exact.mean())}

    def check_labels(self, known: Sequence[str]) -> None:
        notices, offered = Notices(), set(self._judge.normal_form(known))
        for example in itertools.compress(self.examples, self._scored):
            if not offered.issuperset(self._labels(example.target)):
                notices.add(example.line, "the test set has a label that the model does not know.")
        notices.close()

    def _labels(self, line: str) -> list[str]:
        return self._judge.normal_form(line.split() if self.options.task == "tagging" else [" ".join(line.split())])

    def _check_outputs(self, hypotheses: Sequence[str]) -> None:
        notices, all_predicted, all_gold = Notices(), set[str](), set[str]()
        for example, line in zip(itertools.compress(self.examples, self._scored), hypotheses, strict=True):
            all_predicted.update(predicted := self._labels(line))
            all_gold.update(gold := self._labels(example.target))
            if len(predicted) != len(gold):
                notices.add(example.line, "the output for this sentence of the test set has not one tag for each word.")
        notices.close()
        if not all_predicted & all_gold:
            log.warning("No output is a label of %s, which has %s.", self._name, ", ".join(sorted(all_gold)[:10]))

    def read_hypotheses(self, name: str) -> list[str]:
        """One for each of `examples`. The file may have a line for each blank line of the test set, or for none."""
        lines = list(wmt.lines(name, self.options.encoding))
        if self.translates:
            self._check_form(name, [line for line in lines if line.strip()])
        return self._with_ranges_joined(self._aligned(name, lines))

    def _aligned(self, name: str, lines: list[str]) -> list[str]:
        last_row = max(index for index, has_text in enumerate(self._has_text, 1) if has_text)
        if len(lines) == len(self.examples):
            return lines
        if len(lines) >= last_row and not any(line.strip() for line in lines[last_row:]):
            return lines[:last_row] + [""] * (len(self.examples) - last_row)
        if len(lines) >= sum(self._has_text) and not any(line.strip() for line in lines[sum(self._has_text) :]):
            remaining = iter(lines)
            return [next(remaining) if has_text else "" for has_text in self._has_text]
        raise UserError(
            f"{name} has {len(lines)} lines but {self._name} has {len(self.examples)}. "
            "Give one translation for each line of the test set, in its order."
        )

    def _with_ranges_joined(self, hypotheses: list[str]) -> list[str]:
        """The test set has joined the verses of a `<range>` to the first, so their translations must go there too."""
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

        def is_usual(matches: Sequence[object]) -> bool:
            return 2 * sum(map(bool, matches)) > len(matches)

        for pattern, format_name in _OTHER_FORMATS.items():
            if is_usual([*map(pattern.match, hypotheses)]) and not is_usual([*map(pattern.match, references)]):
                raise UserError(
                    f"{name} is {format_name}, and --hypotheses takes only translations, one a line. "
                    "Give the output of `translate --format=text`."
                )
        for pattern, state in _TOKENISATIONS.items():
            if is_usual([*map(pattern.search, hypotheses)]) and not is_usual([*map(pattern.search, references)]):
                log.warning("%s is %s, and the references are not. That lowers its scores: detokenise it.", name, state)
