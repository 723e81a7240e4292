"""What may go with a line to translate: further sources, factors, and the start of its translation."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nmt_jax import streams
from nmt_jax.config.schema import MAX_SOURCE_TOKENS, Config
from nmt_jax.errors import UserError, suggest
from nmt_jax.inference.backends.base import ANY_OPENER, Ids
from nmt_jax.inference.notices import Notices
from nmt_jax.records import SOURCE, TARGET, is_text
from nmt_jax.streams import TARGET_PREFIX
from nmt_jax.vocab import Vocabulary
from nmt_jax.vocab.word_annotations import WordAnnotator

Input = str | Mapping[str, str]  # A source, or streams by name.


class Line(NamedTuple):
    """A line of the input, or one of the sentences that it was split into."""

    number: int  # Of the line in the input, from 1.
    text: str
    others: Mapping[str, str]  # Further streams, by name.
    part: int = 0  # Which of the line's sentences it is, from 0.

    @property
    def origin(self) -> tuple[int, int]:
        return self.number, self.part


@dataclasses.dataclass
class Inputs:
    config: Config
    vocab: Vocabulary

    @functools.cached_property
    def annotator(self) -> WordAnnotator:
        return WordAnnotator(self.vocab)

    def line(self, number: int, given: Input, notices: Notices, of_pair: bool = False) -> Line:
        """Checks what a user gave. The streams `of_pair` may have a target's too."""
        model = self.config.model
        found = {SOURCE: given} if isinstance(given, str) else _named(number, given or {SOURCE: ""}, notices)
        blank = not any(text.strip() for name, text in found.items() if name != TARGET_PREFIX)
        if blank or (len(found) == 1 and not model.other_inputs):
            return Line(number, found[SOURCE], dict.fromkeys(model.other_inputs, ""))
        optional = (
            model.factor_streams(TARGET) if of_pair else [TARGET_PREFIX] * (self.config.data.task == "translation")
        )
        needed = [SOURCE, *model.other_inputs]
        if missing := [name for name in needed if name not in found]:
            raise UserError(
                f"Line {number} lacks {missing[0]}, which the model reads. Add ,{missing[0]}=FILE to the input's "
                "files, or give each line as an object with that key."
            )
        ignored = (TARGET, streams.ALIGNMENT, streams.TARGET_FACTOR)
        if idle := [
            name for name in found if name not in (*needed, *optional) and streams.role_of(name) not in ignored
        ]:
            raise UserError(f"Line {number} has {idle[0]}, which this model or command does not take. Leave it out.")
        others = {name: found[name] for name in (*needed[1:], *optional) if name in found}
        for name in others:
            if cause := streams.mismatch_message(found, name):
                raise UserError(f"Line {number}: {cause}")
        if not (of_pair or found[SOURCE].strip()):
            notices.add(number, "its first source is empty, so its translation is too.")
        if not others.get(TARGET_PREFIX, "").strip():
            others.pop(TARGET_PREFIX, None)
        return Line(number, found[SOURCE], others)

    def encode(self, lines: Sequence[Line], notices: Notices, targets: Sequence[str] = ()) -> dict[str, list[Ids]]:
        """The ids of the streams beside the source. Each is cut as its side is."""
        names = {name for line in lines for name in line.others}
        if not names:
            return {}
        factors = self.config.model.factor_streams(TARGET)
        if not all(name in line.others for line in lines for name in factors):
            names -= set(factors)  # The model then reads its own.
        rows = [{SOURCE: line.text, **line.others} for line in lines]
        rows = [{**row, TARGET: target} for row, target in zip(rows, targets, strict=True)] if targets else rows
        encoded = self.annotator.encode(rows, sorted(names - {TARGET_PREFIX}))
        for name, each in encoded.items():
            for at, (line, ids) in enumerate(zip(lines, each, strict=True)):
                if self.annotator.has_unknown(name, ids):
                    notices.add(line.number, f"its {name} has something that the model does not know.")
                if len(ids) > MAX_SOURCE_TOKENS:
                    notices.add(
                        line.number, f"its {name} is cut to {MAX_SOURCE_TOKENS} tokens, the most that a model takes."
                    )
                    each[at] = [*ids[: MAX_SOURCE_TOKENS - 1], ids[-1]]
        if TARGET_PREFIX in names:
            encoded[TARGET_PREFIX] = [self._prefix(line) for line in lines]
        return encoded

    def with_prefix(self, line: Line, ids: Ids) -> str:
        """The text of a translation. Its prefix comes back as it was given, even if the vocabulary cannot spell it."""
        if not (prefix := line.others.get(TARGET_PREFIX, "").rstrip()):
            return self.vocab.decode(ids)
        known = self.vocab.decode([index for index in self._prefix(line) if index != ANY_OPENER])
        return prefix + self.vocab.decode(ids)[len(known) :]

    def _prefix(self, line: Line) -> Ids:
        """A space at its end closes its last word."""
        if not (text := line.others.get(TARGET_PREFIX, "")):
            return []
        special, (encoded,) = self.vocab.special, self.vocab.encode([text.rstrip()], TARGET)
        if len(encoded) > MAX_SOURCE_TOKENS:
            raise UserError(f"Line {line.number}: its prefix has more than {MAX_SOURCE_TOKENS - 1} tokens. Shorten it.")
        lead, barred = len(special.forced_prefix), {*special.suppressed, special.unknown}
        ids = [*encoded[:lead], *(index for index in encoded[lead:-1] if index not in barred)]
        return ids + [ANY_OPENER] * text[-1].isspace()


def _named(number: int, given: Mapping[str, Any], notices: Notices) -> dict[str, str]:
    """A factor may be a list of its values. Sockeye's `text` and `factors` are read too."""
    items = [(str(key), value) for key, value in given.items() if value is not None]
    if SOURCE not in given and "text" in given:
        factors = given["factors"] if isinstance(given.get("factors"), list) else []
        items = [(SOURCE if key == "text" else key, value) for key, value in items if key != "factors" or not factors]
        items += [(streams.SOURCE_FACTOR, own) for own in factors]
    found: dict[str, str] = {}
    for key, text in items:
        if (role := streams.role_of(key)) not in (TARGET, *streams.ROLES):
            notices.add(number, f"its key {key!r:.40} is not read.{suggest(key, streams.ROLES)}")
            continue
        if role.endswith("_factor") and isinstance(text, list | tuple) and all(map(is_text, text)):
            text = " ".join(text)
        if not is_text(text):
            raise UserError(f"Line {number}: its {key} is {text!r:.80}, which is not text. Give a string.")
        try:
            found[key if role == TARGET else streams.stream_for_role(key, found)] = text
        except UserError as error:
            raise UserError(f"Line {number}: {error}") from None
    if SOURCE not in found:
        raise UserError(f'Line {number} has no {SOURCE}. Write each line as {{"{SOURCE}": "Text."}}.')
    return found
