"""`Tokenizer`, the public view of a loaded model's vocabulary, which checks its arguments."""

import operator
from collections.abc import Iterable, Mapping

from nmt_jax.errors import UserError
from nmt_jax.records import SIDES, SOURCE, TARGET, SpecialIds, is_text
from nmt_jax.vocab import Vocabulary
from nmt_jax.vocab.base import TokenizerSpec


class Tokenizer:
    """Turns text into a model's token ids and back. A `side` is "source" or "target"."""

    def __init__(self, vocab: Vocabulary) -> None:
        self._vocab = vocab

    @property
    def size(self) -> int:
        """The number of target tokens."""
        return self._vocab.size

    @property
    def special(self) -> SpecialIds:
        """The ids of BOS, EOS and the other tokens that have a role."""
        return self._vocab.special

    def encode(self, texts: Iterable[str], side: str = SOURCE) -> list[list[int]]:
        """Returns the ids of each text, with any language token and with EOS."""
        _check_side(side)
        refuse_table(texts)
        if isinstance(texts, str | Mapping) or not isinstance(texts, Iterable):
            raise UserError(f'Give a list of texts, such as ["Hello."], and not {texts!r:.80}.')
        texts = list(texts)
        for text in texts:
            if not is_text(text):
                raise UserError(f"{text!r:.80} is not text. Give a list of strings.")
        return self._vocab.encode(texts, side)

    def decode(self, ids: Iterable[int], side: str = TARGET) -> str:
        """Returns the text of one sequence of ids, which may be an array."""
        _check_side(side)
        try:
            tokens = list(map(operator.index, ids))
        except TypeError:
            raise UserError(f"Give the ids of one text, as a flat list of integers, and not {ids!r:.80}.") from None
        size = (self._vocab.source_size or self.size) if side == SOURCE else self.size
        for token in tokens:
            if not 0 <= token < size:
                raise UserError(f"There is no {side} token {token}. Give ids from 0 to {size - 1}.")
        return self._vocab.decode(tokens, side)

    def tokenizer_spec(self) -> TokenizerSpec:
        """Returns the tokens by id, and the SentencePiece models behind them."""
        return self._vocab.tokenizer_spec()


def refuse_table(texts: object) -> None:
    """Raises UserError for a table such as a DataFrame, since iterating one yields its columns and not its rows."""
    if hasattr(texts, "columns"):
        raise UserError('This is a table. Give one of its columns, such as table["en"].')


def _check_side(side: str) -> None:
    if side not in SIDES:
        raise UserError(f"side is {side!r:.40}, but it takes {' or '.join(SIDES)}.")
