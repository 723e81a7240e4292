"""A test set, and the scores of translations of it."""

from collections.abc import Sequence

from nmt_jax import files
from nmt_jax.corpora import ReadOptions, open_corpus
from nmt_jax.corpora.tally import Tally
from nmt_jax.errors import UserError
from nmt_jax.metrics.overlap import Overlap


class Evaluation:
    """Scores every line that has any text, as sacreBLEU does with the same files."""

    def __init__(self, corpus: str, options: ReadOptions) -> None:
        self._name, self._options = corpus, options
        self._all = list(open_corpus(corpus, options))
        for example in self._all:
            if example.fault:
                raise UserError(f"{example.place}: this row has more tabs than the others. Correct or remove it.")
        self._has_text = [any(text.strip() for text in example.streams.values()) for example in self._all]
        examples = [example for example, has_text in zip(self._all, self._has_text, strict=True) if has_text]
        if not any(Tally().usable(examples)):
            raise UserError(f"{corpus} has no pair with two non-empty sides. Give another --test.")
        self.sources = [example.source for example in examples]
        self._overlap = Overlap([example.references for example in examples], options.target_lang)

    def scores(self, hypotheses: Sequence[str]) -> dict[str, float | str]:
        """`hypotheses` holds one translation for each of `sources`."""
        return {**self._overlap.scores(hypotheses), "sentences": len(self.sources)}

    def read_hypotheses(self, name: str) -> list[str]:
        """The file may have a line for each blank line of the test set, or for none."""
        lines = list(files.read_lines(name, self._options.encoding))
        last_row = max(index for index, has_text in enumerate(self._has_text, 1) if has_text)
        if len(lines) >= last_row and not any(line.strip() for line in lines[len(self._all) :]):
            return [line for line, has_text in zip(lines, self._has_text, strict=False) if has_text]
        if len(lines) >= len(self.sources) and not any(line.strip() for line in lines[len(self.sources) :]):
            return lines[: len(self.sources)]
        raise UserError(
            f"{name} has {len(lines)} lines but {self._name} has {len(self._all)}. "
            "Give one translation for each line of the test set, in its order."
        )
