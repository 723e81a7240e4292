"""A test set, and the scores of translations of it."""

import itertools
import logging
from collections.abc import Sequence

from nmt_jax import streams
from nmt_jax.corpora import ReadOptions, wmt
from nmt_jax.corpora.tally import NOT_PAIRS, Tally
from nmt_jax.data.store import open_any
from nmt_jax.errors import UserError
from nmt_jax.inference.inputs import Input
from nmt_jax.inference.notices import Notices
from nmt_jax.inference.windows import examples_from_lead
from nmt_jax.metrics.judge import Judge
from nmt_jax.metrics.overlap import Overlap

log = logging.getLogger(__name__)


class Evaluation:
    """Translation scores every line, as sacreBLEU does with the same files. Other tasks score the usable examples."""

    def __init__(self, corpus: str, options: ReadOptions) -> None:
        self._name, self._options = corpus, options
        self.examples = [pair for window in examples_from_lead(lambda: open_any(corpus, options)) for pair in window]
        if any(pair.fault in NOT_PAIRS for pair in self.examples):
            self.examples = list((tally := Tally()).usable(self.examples))
            tally.report(corpus)
        self.translates = options.task in ("", "translation")
        self._has_text = self._check_pairs() if self.translates else self._count_usable()
        if all(example.unusable for example in self.examples):
            raise UserError(f"{corpus} has no pair with two non-empty sides. Give another --test.")
        self._scored = [has_text or self.translates for has_text in self._has_text]
        self.sources: list[Input] = [
            example.streams if streams.beside_pair(example.streams) else example.source * scored
            for example, scored in zip(self.examples, self._scored, strict=True)
        ]
        self.references = [example.references for example in itertools.compress(self.examples, self._scored)]
        most = max(map(len, self.references))  # Some documents of a set may have fewer.
        self.references = [own + own[:1] * (most - len(own)) for own in self.references]
        self._judge = Judge(self.references, options.target_lang, options.task)

    @property
    def overlap(self) -> Overlap:
        return self._judge.overlap

    def _count_usable(self) -> list[bool]:
        tally = Tally()
        list(
            tally.usable(
                example for example in self.examples if example.fault or any(map(str.strip, example.streams.values()))
            )
        )
        if tally.dropped:
            tally.report(self._name)
        return [not example.unusable for example in self.examples]

    def _check_pairs(self) -> list[bool]:
        for example in self.examples:
            if example.fault in ("extra_tab", "extra_cell"):
                raise UserError(f"{example.place}: this row has more cells than the others. Correct or remove it.")
        notices = Notices()
        for example in self.examples:
            if example.source.strip() and not any(text.strip() for text in example.references):
                notices.add(example.line, "the test set has no reference, so any translation lowers BLEU.")
        notices.close()
        return [any(text.strip() for text in example.streams.values()) for example in self.examples]

    def scores(self, hypotheses: Sequence[str], metrics: Sequence[str] = ()) -> dict[str, float | str]:
        """`hypotheses` holds one translation for each of `sources`. The task's usual scores come with `metrics`."""
        hypotheses = list(itertools.compress(hypotheses, self._scored))
        judge = self._judge
        if not self.translates:
            self._check_outputs(hypotheses)
        scores = judge.overlap.scores(hypotheses) if self.translates else judge.scores(hypotheses, ["accuracy", "f1"])
        others = self._judge.scores(hypotheses, [name for name in metrics if name not in scores])
        return {**scores, **others, "sentences": sum(self._has_text)}

    def check_labels(self, known: Sequence[str]) -> None:
        notices, offered = Notices(), set(known)
        for example in itertools.compress(self.examples, self._scored):
            if not offered.issuperset(self._labels(example.target)):
                notices.add(example.line, "the test set has a label that the model does not know.")
        notices.close()

    def _labels(self, line: str) -> list[str]:
        return line.split() if self._options.task == "tagging" else [" ".join(line.split())]

    def _check_outputs(self, hypotheses: Sequence[str]) -> None:
        notices, found, wanted = Notices(), set[str](), set[str]()
        for example, line in zip(itertools.compress(self.examples, self._scored), hypotheses, strict=True):
            found.update(given := self._labels(line))
            wanted.update(right := self._labels(example.target))
            if len(given) != len(right):
                notices.add(example.line, "the output for this sentence of the test set has not one tag for each word.")
        notices.close()
        if not found & wanted:
            log.warning("No output is a label of %s, which has %s.", self._name, ", ".join(sorted(wanted)[:10]))

    def read_hypotheses(self, name: str) -> list[str]:
        """The file may have a line for each blank line of the test set, or for none."""
        lines = list(wmt.lines(name, self._options.encoding))
        last_row = max(index for index, has_text in enumerate(self._has_text, 1) if has_text)
        if len(lines) >= last_row and not any(line.strip() for line in lines[last_row:]):
            return lines[:last_row] + [""] * (len(self.examples) - last_row)
        if len(lines) == len(self.examples):
            return lines
        if len(lines) >= sum(self._has_text) and not any(line.strip() for line in lines[sum(self._has_text) :]):
            remaining = iter(lines)
            return [next(remaining) if has_text else "" for has_text in self._has_text]
        raise UserError(
            f"{name} has {len(lines)} lines but {self._name} has {len(self.examples)}. "
            "Give one translation for each line of the test set, in its order."
        )
