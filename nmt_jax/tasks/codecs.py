"""How each task's text goes into a trained model, and how what the model writes becomes text again."""

import itertools
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from nmt_jax.config.schema import MAX_SOURCE_TOKENS, Config
from nmt_jax.data.tokens import Sequences
from nmt_jax.errors import argument
from nmt_jax.records import SOURCE, TARGET, Issue
from nmt_jax.tasks import word_tokenizers
from nmt_jax.text.answers import Answer
from nmt_jax.vocab import Vocabulary
from nmt_jax.vocab.labels import LabelVocabulary

Ids = Sequence[int]


class EncodedText(NamedTuple):
    ids: Ids  # Ends in EOS, unless it is a language model's prompt.
    issues: tuple[Issue, ...] = ()


class EncodedPair(NamedTuple):
    """A source and a target to score. Their score is the sum of those of the chunks."""

    chunks: list[tuple[Ids, Ids]]
    issues: tuple[Issue, ...] = ()


class Codec:
    """The codec of translation, and the base of the others. `vocab` has its direction."""

    output_name: ClassVar[str] = "translation"  # What messages call the model's output.

    def __init__(self, config: Config, vocab: Vocabulary) -> None:
        self._vocab, self._max_length, self._tokenizer = vocab, config.data.max_length, config.data.tokenizer
        self._language_tokens = tuple(vocab.tokenizer_spec().languages.values())
        self._source_ending = vocab.tokenizer_spec().source_ending

    @property
    def takes_pairs(self) -> bool:
        """Whether a line is two texts with a tab between them."""
        return False

    def tokenize(self, text: str) -> str:
        """Returns raw text as the model's word tokenizer gave it in training."""
        if not self._tokenizer:
            return text
        words_of = word_tokenizers.find(self._tokenizer)
        return "\t".join(" ".join(words_of(field)) for field in text.split("\t"))

    def tokenize_target(self, text: str) -> str:
        return self.tokenize(text)

    def split(self, text: str) -> tuple[list[str], tuple[Issue, ...]]:
        """Returns the parts of a line that the model reads one by one. A line with no part has an empty output."""
        return [text] if text.strip() else [], ()

    def encode(self, texts: Sequence[str]) -> list[EncodedText]:
        """Returns the source ids of each part, cut to what the model can read."""
        return [_truncate(text, self._source_ending) for text in self.encode_whole(texts, SOURCE)]

    def decode(self, text: str, source: Ids, output: Ids) -> Answer:
        """Returns the text of the `output` that the model wrote for `text`, whose ids are `source`."""
        return self._vocab.read_answer(text, output)

    def words(self, text: str) -> tuple[str, ...]:
        """Returns the words of `text` that each get a label, if the task labels words."""
        return ()

    def encode_pairs(self, sources: Sequence[str], targets: Sequence[str]) -> list[EncodedPair]:
        """Returns the ids by which to score each target."""
        whole_sources = self.encode_whole(sources, SOURCE)
        sides = (
            (_truncate(text, self._source_ending) for text in whole_sources),
            map(_truncate, self.encode_whole(targets, TARGET)),
        )
        return [
            EncodedPair([(source.ids, target.ids)], source.issues + target.issues)
            for source, target in zip(*sides, strict=True)
        ]

    def language_token_issues(self, text: str) -> list[Issue]:
        """Returns an issue if `text` begins with a language token, by which its writer may mean to pick the target."""
        if not text.startswith(self._language_tokens):
            return []
        message = f"it begins with a language token, which is read as text. Use {argument('target_lang')}."
        return [Issue("language_token", message)]

    def encode_whole(self, texts: Sequence[str], side: str) -> list[EncodedText]:
        """Returns all ids of each text, however many, with the issues of what the vocabulary cannot read."""
        encoded, unknown = [], self._vocab.special.unknown
        for text, ids in zip(texts, self._vocab.encode(texts, side), strict=True):
            issues = self.language_token_issues(text)
            if unknown in ids:
                issues.append(Issue("unknown_input", self._unknown_message(side)))
            encoded.append(EncodedText(ids, tuple(issues)))
        return encoded

    def _unknown_message(self, side: str) -> str:
        if self._vocab.kind == "imported":
            return "it has characters that the model does not know. Fine-tuning can add them."
        return "it has words or characters that the model does not know."


class LanguageModelCodec(Codec):
    """A line is a prompt, which may be empty, and its output is the prompt with its completion."""

    output_name = "text"

    def split(self, text: str) -> tuple[list[str], tuple[Issue, ...]]:
        return [text.rstrip()], ()

    def encode(self, texts: Sequence[str]) -> list[EncodedText]:
        limit = self._max_length
        cut = Issue("truncated", f"the model reads only its last {limit} tokens (see data.max_length).")
        return [
            EncodedText(ids[-limit:], (*issues, cut) if len(ids) > limit else issues)
            for ids, issues in self.encode_whole(texts, SOURCE)
        ]

    def decode(self, text: str, source: Ids, output: Ids) -> Answer:
        prompt = source[:-1]  # It comes back as it was given, even if the vocabulary cannot spell it.
        return Answer(text + self._vocab.decode([*prompt, *output])[len(self._vocab.decode(prompt)) :])

    def encode_pairs(self, sources: Sequence[str], targets: Sequence[str]) -> list[EncodedPair]:
        """A long target is split into chunks as in training, and the prompt goes before the first."""
        limit, no_prompt = self._max_length, [self._vocab.special.eos]
        prompts, texts = self.encode_whole(sources, SOURCE), self.encode_whole(targets, TARGET)
        chunks = iter(_as_lists(Sequences.of([text.ids for text in texts]).in_chunks(limit)))
        pairs = []
        for prompt, text in zip(prompts, texts, strict=True):
            first, *rest = itertools.islice(chunks, -(-len(text.ids) // limit))
            pair_chunks = [(prompt.ids[-limit:], first), *((no_prompt, chunk) for chunk in rest)]
            pairs.append(EncodedPair(pair_chunks, prompt.issues + text.issues))
        return pairs


class _LabelCodec(Codec):
    _vocab: LabelVocabulary

    def tokenize_target(self, text: str) -> str:
        return text

    def _unknown_message(self, side: str) -> str:
        return "it has a label that the model does not know." if side == TARGET else super()._unknown_message(side)


class ClassifierCodec(_LabelCodec):
    """A line is a text or a pair of texts, and its output is a label."""

    @property
    def takes_pairs(self) -> bool:
        return self._vocab.pairs

    def encode(self, texts: Sequence[str]) -> list[EncodedText]:
        whole, limit, encoded = self.encode_whole(texts, SOURCE), self._max_length, []
        sources = _as_lists(Sequences.of([text.ids for text in whole]).cut(limit, self._vocab.special.eos))
        for text, (ids, issues), source in zip(texts, whole, sources, strict=True):
            if self.takes_pairs and "\t" not in text.strip():
                issues += (Issue("not_a_pair", "the model takes two texts with a tab between them, and this is one."),)
            if len(ids) > limit:
                issues += (Issue("truncated", f"the model reads only {limit} of its tokens (see data.max_length)."),)
            encoded.append(EncodedText(source, issues))
        return encoded


class TaggerCodec(_LabelCodec):
    """A line's output has a tag for each of its words. A long line is split between words."""

    def split(self, text: str) -> tuple[list[str], tuple[Issue, ...]]:
        words = text.split()
        word_ids, parts, length = self._vocab.encode_words(set(words)), list[list[str]](), 0
        for word in words:
            if not parts or length + len(word_ids[word]) >= self._max_length:
                parts.append([])
                length = 0
            parts[-1].append(word)
            length += len(self._cut_word(word_ids[word]))
        message = f"it has more than the model's {self._max_length} tokens, and is tagged in parts."
        return list(map(" ".join, parts)), (Issue("split", message),) if len(parts) > 1 else ()

    def encode(self, texts: Sequence[str]) -> list[EncodedText]:
        word_ids, eos = (
            self._vocab.encode_words({word for text in texts for word in text.split()}),
            self._vocab.special.eos,
        )
        return [
            EncodedText([*(token for word in text.split() for token in self._cut_word(word_ids[word])), eos])
            for text in texts
        ]

    def words(self, text: str) -> tuple[str, ...]:
        return tuple(text.split())

    def _cut_word(self, ids: Ids) -> Ids:
        """Cuts a word that would fill a source alone. An odd count of tokens does not end in `WORD_JOINER`."""
        return ids[: self._max_length - 1 - self._max_length % 2]


def _truncate(text: EncodedText, ending: int = 1) -> EncodedText:
    """Cuts a text that is too long, and keeps its last `ending` tokens."""
    if len(text.ids) <= MAX_SOURCE_TOKENS:
        return text
    issue = Issue("truncated", f"cut to its first {MAX_SOURCE_TOKENS} tokens, the most that a model takes whole.")
    return EncodedText([*text.ids[: MAX_SOURCE_TOKENS - ending], *text.ids[-ending:]], (*text.issues, issue))


def _as_lists(sequences: Sequences) -> list[Ids]:
    return [ids.tolist() for ids in sequences.take(slice(None))]
