"""A language model's `tokenizer.json`, run by the `tokenizers` library, so that no user's text is a control token."""

import functools
import re
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, NamedTuple

from nmt_jax.vocab.base import SPACE

if TYPE_CHECKING:
    import tokenizers

_MARKUP_TOKEN = re.compile(r"<.+>|\[.+\]")
_CONTEXT = "\n"  # What follows it is tokenised with no space added in front.


class PromptText(NamedTuple):
    """A string of which some ranges are a user's text, and the rest may spell control tokens."""

    text: str
    literal_ranges: Sequence[tuple[int, int]]


@functools.lru_cache(2)  # An import opens a tokenizer to find its EOS tokens, and again with them.
def _parse(content: str) -> "tokenizers.Tokenizer":
    import tokenizers

    try:
        tokenizer = tokenizers.Tokenizer.from_str(content)
    except Exception as error:  # The library raises no narrower type.
        raise ValueError(str(error)) from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


class JsonTokenizer:
    """Encodes and decodes with one tokenizer. Threads may share it.

    Attributes:
        tokens: The publisher's name for each of `size` ids. An embedding that has no token gets a made-up one.
        control_ids: The tokens that stand for no text.
    """

    def __init__(self, content: str, size: int, chat_template: str, eos_ids: Collection[int]) -> None:
        """Raises ValueError if `content` is no tokenizer, or has an id of `size` or more that is not an added token."""
        self._tokenizer = _parse(content)
        added = self._tokenizer.get_added_tokens_decoder()
        by_id = {index: token for token, index in self._tokenizer.get_vocab().items()}
        if beyond := [index for index in by_id if index >= size and index not in added]:
            raise ValueError(f"it has the id {max(beyond)}, but the model has {size} embeddings")
        self.tokens = tuple(by_id.get(index, f"<unused {index}>") for index in range(size))

        def is_control(index: int, token: "tokenizers.AddedToken") -> bool:
            # Some publishers do not mark all of theirs as special. Gemma's `<b>`, which no template has, is text.
            steers = _MARKUP_TOKEN.fullmatch(token.content) and (token.content in chat_template or "|" in token.content)
            return bool(token.special or steers or index >= size)

        control = {index for index, token in added.items() if is_control(index, token)}
        self.control_ids = frozenset(control | set(eos_ids) | (set(range(size)) - by_id.keys()))

    def id_of(self, token: str) -> int | None:
        index: int | None = self._tokenizer.token_to_id(token)
        return index if index is not None and index < len(self.tokens) else None

    @functools.cached_property
    def leading_ids(self) -> list[int]:
        """The ids, such as BOS, that the tokenizer itself puts before a text."""
        encoding = self._tokenizer.encode("a")
        return list(encoding.ids[: encoding.special_tokens_mask.index(0)]) if 0 in encoding.special_tokens_mask else []

    @functools.cached_property
    def pieces(self) -> list[str]:
        """Each token as SentencePiece would write it. Part of a character is U+FFFD, and a control token is empty."""
        anchor = self._plain("a")[-1]
        start = len(self._tokenizer.decode([anchor]))
        texts = self._tokenizer.decode_batch([[anchor, index] for index in range(len(self.tokens))])
        return [
            "" if index in self.control_ids else text[start:].replace(" ", SPACE) for index, text in enumerate(texts)
        ]

    def encode(self, strings: Sequence[PromptText]) -> list[list[int]]:
        """Returns the ids of each string as a whole. A control token that a literal range spells stays text."""
        encodings = self._tokenizer.encode_batch([string.text for string in strings], add_special_tokens=False)
        return list(map(self._with_literals_spelt_out, strings, encodings))

    def encode_after(self, context: str, texts: Sequence[str]) -> list[list[int]]:
        """Returns the ids that literal texts have when they follow `context`, which may spell control tokens."""
        before = self._plain(context)
        strings = [PromptText(context + text, [(len(context), len(context + text))]) for text in texts]
        return [
            ids[len(before) :] if ids[: len(before)] == before else self.encode([PromptText(text, [(0, len(text))])])[0]
            for text, ids in zip(texts, self.encode(strings), strict=True)
        ]

    def token_ends(self, text: str) -> list[int]:
        """Returns the offset in `text` at which each of its tokens ends."""
        return [end for _, end in self._tokenizer.encode(text, add_special_tokens=False).offsets]

    def decode(self, ids: Sequence[int]) -> str:
        """Returns the text of `ids`, without their control tokens."""
        return str(self._tokenizer.decode([index for index in ids if index not in self.control_ids]))

    def _plain(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def _with_literals_spelt_out(self, string: PromptText, encoding: "tokenizers.Encoding") -> list[int]:
        ids = []
        for token, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            if token in self.control_ids:
                written = string.text[start:end]  # It has any white space that the token absorbs.
                start, end = end - len(written.lstrip()), start + len(written.rstrip())
                if any(start < last and first < end for first, last in string.literal_ranges):
                    ids += self._spell_out(written)
                    continue
            ids.append(token)
        return ids

    def _spell_out(self, text: str) -> list[int]:
        """Returns ordinary tokens for a text, by halving it until no part is a control token."""
        ids = self._plain(_CONTEXT + text)[len(self._plain(_CONTEXT)) :]
        if ids and self.control_ids.isdisjoint(ids):
            return ids
        if len(text) <= 1:
            return [token for token in self._plain(text) if token not in self.control_ids]
        return self._spell_out(text[: len(text) // 2]) + self._spell_out(text[len(text) // 2 :])
