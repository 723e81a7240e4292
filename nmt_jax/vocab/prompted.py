"""The vocabulary of an imported language model. A source becomes a whole prompt, and a target is the answer to it."""

import dataclasses
import functools
import json
import logging
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

from nmt_jax.errors import UserError, argument
from nmt_jax.records import SOURCE, TARGET, Direction, SpecialIds
from nmt_jax.text import answers, languages
from nmt_jax.text.answers import Answer
from nmt_jax.vocab import prompts
from nmt_jax.vocab.base import SPACE, CorpusReader, Coverage, TokenizerSpec, Vocabulary
from nmt_jax.vocab.prompts import EXAMPLES, STYLES, TEXT, ChatTemplateError, PromptStyle
from nmt_jax.vocab.tokenizer_json import JsonTokenizer, PromptText

log = logging.getLogger(__name__)

_FIELD = re.compile(f"({re.escape(TEXT)}|{re.escape(EXAMPLES)})")
PROBE = "Qxz"  # A word that no prompt has, which shows where a template puts a text.
_CONTEXT_CHARACTERS = 40  # Of a prompt's end, which are enough to tokenise the answer as it would be there.
_UNKNOWN_LANGUAGES = ("auto", "und")
_END_OF_THOUGHT = "</think>"
# For a prompt that TranslateGemma's own template cannot write.
_GEMMA_TEMPLATE = "{{ bos_token }}<start_of_turn>user\n{{ messages[0].content }}<end_of_turn>\n<start_of_turn>model\n"

_open_tokenizer = functools.lru_cache(4)(JsonTokenizer)  # All directions of a model share one.
_log_once = functools.lru_cache(256)(log.log)  # A multilingual run sets each direction many times.


class _Frame(NamedTuple):
    """A rendered prompt, which still has the fields for the user's text. So no template ever sees that text."""

    text: str
    leading_ids: Sequence[int] = ()

    def fill(self, values: Mapping[str, str]) -> PromptText:
        text, ranges = "", []
        for part in _FIELD.split(self.text):
            if part in values:
                part = values[part].strip()
                ranges.append((len(text), len(text) + len(part)))
            text += part
        return PromptText(text, ranges)


@dataclasses.dataclass(frozen=True, repr=False)
class PromptedVocabulary(Vocabulary):
    """A `tokenizer.json` with a chat template and a style of prompt. Until it has a direction, it writes no prompt."""

    kind = "prompted"
    is_pretrained = True

    tokenizer_json: str
    rows: int  # Of the embedding table.
    eos_ids: tuple[int, ...]  # The first ends a target in training.
    chat_template: str  # Empty if the model has none.
    special_tokens: Mapping[str, str]  # By the name that templates use, such as `bos_token`.
    style: str  # A key of `prompts.STYLES`.
    direction: Direction = Direction()

    @property
    def size(self) -> int:
        return self.rows

    @functools.cached_property
    def tokenizer(self) -> JsonTokenizer:
        return _open_tokenizer(self.tokenizer_json, self.rows, self.chat_template, self.eos_ids)

    @functools.cached_property
    def special(self) -> SpecialIds:
        eos, *other_eos = self.eos_ids
        if self._style_name == "completion":  # A model that was never taught to stop would write further pairs.
            pieces = enumerate(self.tokenizer.pieces)
            other_eos += [index for index, piece in pieces if piece.lstrip(SPACE).startswith(("\n", "\r"))]
        return SpecialIds(eos, eos, (), other_eos=tuple(other_eos), shared_prefix=self._shared_prefix[0])

    @property
    def takes_examples(self) -> bool:
        return self._style.follows_instructions and self._frame is not None

    @property
    def prompt(self) -> str:
        """The prompt as the model reads it, with `{text}` for the source, and capitals for an unset language."""
        unset = Direction(*(f"{side.upper()} LANGUAGE" for side in (SOURCE, TARGET)))
        frame = self._frame or dataclasses.replace(self, direction=self.direction.with_defaults(unset))._frame
        assert frame
        return "".join(self.tokenizer.tokens[index] for index in frame.leading_ids) + frame.text

    def encode(self, texts: Sequence[str], side: str = SOURCE) -> list[list[int]]:
        """A source ends with the last token of its prompt, and not with EOS."""
        if side == TARGET or not self._frame:
            gap = "" if self._answer_context[-1:].isspace() or self._style.is_chat else " "
            answers = [gap + text if text else "" for text in map(str.strip, texts)]
            return [[*ids, self.eos_ids[0]] for ids in self.tokenizer.encode_after(self._answer_context, answers)]
        (shared_prefix, characters), leading = self._shared_prefix, self._frame.leading_ids
        strings = [self._frame.fill({TEXT: text}) for text in texts]
        encoded = [[*leading, *ids] or [self.eos_ids[0]] for ids in self.tokenizer.encode(strings)]
        for index, (ids, (text, ranges)) in enumerate(zip(encoded, strings, strict=True)):
            if (
                tuple(ids[: len(shared_prefix)]) != shared_prefix
            ):  # An odd start of the text has changed the tokens before it.
                rest = PromptText(text[characters:], [(start - characters, end - characters) for start, end in ranges])
                encoded[index] = [*shared_prefix, *self.tokenizer.encode([rest])[0]]
        return encoded

    def encode_with_examples(self, text: str, examples: Sequence[tuple[str, str]]) -> list[int]:
        frame = self._frame_with_examples
        (ids,) = self.tokenizer.encode([frame.fill({TEXT: text, EXAMPLES: prompts.list_examples(examples)})])
        return [*frame.leading_ids, *ids]

    def encode_bare(self, texts: Sequence[str], side: str = SOURCE) -> list[list[int]]:
        return self.tokenizer.encode_after("a", [f" {text}" if text else "" for text in texts])

    def decode(self, ids: Sequence[int], side: str = TARGET) -> str:
        text = self.tokenizer.decode(ids)
        if side == SOURCE and self._frame:
            before, after = self._text_around_source
            text = text.removeprefix(before).removesuffix(after)
        return " ".join(filter(None, map(str.strip, text.splitlines())))

    def read_answer(self, source: str, ids: Sequence[int]) -> Answer:
        ids, end_of_thought = list(ids), self.tokenizer.id_of(_END_OF_THOUGHT)
        if end_of_thought in ids:
            ids = ids[ids.index(end_of_thought) + 1 :]
        target_name = languages.english_name(self.direction.target_lang)
        return answers.find_translation(source, self.tokenizer.decode(ids), target_name)

    def has_gap(self, ids: Sequence[int]) -> bool:
        return self.tokenizer.id_of(self.special_tokens.get("unk_token", "")) in ids

    def for_direction(self, direction: Direction) -> "PromptedVocabulary":
        vocab = self._directed(direction)
        if missing := prompts.missing_languages(vocab._wording, vocab.direction):
            names = " and ".join(map(argument, missing))
            raise UserError(
                f"A language model must be told what to translate, so it needs {names}. Give a tag such as de."
            )
        _log_once(logging.INFO, f"Prompt: {vocab.prompt!r}.")
        for warning in prompts.warnings_about(vocab._wording, vocab.direction, vocab._style):
            _log_once(logging.WARNING, warning)
        return vocab

    def with_languages(self, *directions: Direction, related: str = "") -> "PromptedVocabulary":
        if related:
            log.warning("init.related_lang=%s has no effect, for a prompt names a language and has no token.", related)
        if len(directions) == 1:
            return self.for_direction(directions[0])
        prefix = self.direction.prefix if directions[0].prefix is None else directions[0].prefix
        vocab = dataclasses.replace(self, direction=Direction(prefix=prefix))
        if not prompts.names_target(vocab._wording):
            raise UserError(
                f"A multilingual run needs a prompt that names its language. Put {{target}} in {argument('prefix')}."
            )
        return vocab

    def extend(self, corpus: CorpusReader) -> tuple[Self, Coverage]:
        return self, {}  # Its bytes spell any text.

    def tokenizer_spec(self) -> TokenizerSpec:
        return self._spec

    def to_bytes(self) -> bytes:
        stored = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        return json.dumps(stored, ensure_ascii=False, sort_keys=True).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        stored = json.loads(content)
        return cls(**stored | {"eos_ids": tuple(stored["eos_ids"]), "direction": Direction(*stored["direction"])})

    def _directed(self, requested: Direction) -> "PromptedVocabulary":
        """A stored prefix that spells out its target language is dropped when another one is requested."""
        stored = self.direction
        if requested.source_lang in _UNKNOWN_LANGUAGES:
            requested, stored = requested._replace(source_lang=""), stored._replace(source_lang="")
        if languages.differ(requested.target_lang, stored.target_lang) and not prompts.names_target(self._wording):
            stored = stored._replace(prefix=None)
        direction = requested.with_defaults(stored)
        return self if direction == self.direction else dataclasses.replace(self, direction=direction)

    @property
    def _style_name(self) -> str:
        return self.direction.prefix if self.direction.prefix in STYLES else self.style

    @property
    def _style(self) -> PromptStyle:
        return STYLES[self._style_name]

    @property
    def _wording(self) -> str:
        return prompts.wording_of(self._style, self.direction)

    @functools.cached_property
    def _frame(self) -> _Frame | None:
        return None if prompts.missing_languages(self._wording, self.direction) else self._render(self._wording)

    @functools.cached_property
    def _frame_with_examples(self) -> _Frame:
        return self._render(prompts.wording_of(self._style, self.direction, with_examples=True))

    def _render(self, wording: str) -> _Frame:
        message = prompts.fill_languages(wording, self.direction, self._style)
        if not (self._style.is_chat and self.chat_template):
            return _Frame(message, self.tokenizer.leading_ids if self._style.has_bos else ())
        template = self.chat_template
        if prompts.has_structured_content(template):
            if wording == STYLES["translategemma"].wording and (text := self._render_structured()):
                return _Frame(text)
            template = _GEMMA_TEMPLATE
        try:
            text = self._render_message(template, message)
            if _FIELD.findall(text) != _FIELD.findall(message):
                raise ChatTemplateError("it does not write the user's message once")
        except ChatTemplateError as error:
            raise UserError(
                f"The model's chat template cannot be used: {error}. To do without it, give "
                f"{argument('prefix', 'completion')}."
            ) from None
        return _Frame(text)

    def _render_message(self, template: str, content: object) -> str:
        """Returns a conversation of one message of the user's, up to where the model is to write."""
        from nmt_jax.vocab import chat_template  # It imports Jinja, which other models do not need.

        messages = [{"role": "user", "content": content}]
        return chat_template.render(template, messages, self.special_tokens, add_generation_prompt=True)

    def _render_structured(self) -> str:
        """Returns what TranslateGemma's template writes, or "" if it lacks one of the languages."""

        def code(tag: str) -> str:
            standard = languages.standardize(tag)
            return standard if f'"{standard}"' in self.chat_template else languages.primary(tag)

        source, target = map(code, self.direction[:2])
        content = {"type": "text", "source_lang_code": source, "target_lang_code": target, "text": TEXT}
        try:
            text = self._render_message(self.chat_template, [content])
        except ChatTemplateError:
            return ""
        return text if text.count(TEXT) == 1 else ""

    @functools.cached_property
    def _shared_prefix(self) -> tuple[tuple[int, ...], int]:
        """The ids with which every prompt begins, and the characters of the frame that they spell."""
        if not self._frame:
            return (), 0
        before = self._frame.text.partition(TEXT)[0].rstrip()
        # The last token before the text may merge with its start.
        ends = [end for end in self.tokenizer.token_ends(before + PROBE) if end < len(before)]
        (ids,) = self.tokenizer.encode([PromptText(before + PROBE, ())])
        leading = self._frame.leading_ids if before else ()  # A prompt must have a token after its shared prefix.
        return (*leading, *ids[: len(ends)]), max(ends, default=0)

    @functools.cached_property
    def _answer_context(self) -> str:
        after = self._frame.text.rpartition(TEXT)[2] if self._frame else "\n"
        return after[-_CONTEXT_CHARACTERS:] or "."

    @functools.cached_property
    def _text_around_source(self) -> tuple[str, str]:
        before, _, after = self.tokenizer.decode(self.encode([PROBE])[0]).partition(PROBE)
        return before, after

    @functools.cached_property
    def _spec(self) -> TokenizerSpec:
        first, second = self.encode(["a", "0"])
        suffix = next(
            count for count, pair in enumerate(zip(first[::-1], second[::-1], strict=False)) if pair[0] != pair[1]
        )
        return TokenizerSpec(
            None,
            None,
            self.tokenizer.tokens,
            sorted(self.tokenizer.control_ids),
            source_prefix=self._shared_prefix[0],
            language_marks="both",
            tokenizer_json=self.tokenizer_json,
            pieces=self.tokenizer.pieces,
            source_ending=max(1, suffix),
        )
