"""How an imported model is told which languages to translate between: by language tokens, or by a prefix."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

from nmt_jax.errors import UserError, argument, suggest
from nmt_jax.records import Direction
from nmt_jax.text import languages

log = logging.getLogger(__name__)

# NLLB-200 was trained on Santali in Ol Chiki, under a token that names the wrong script. FLORES-200 corrected the code.
_MISNAMED_CODES = {"sat_Beng": "sat_Olck"}


@dataclasses.dataclass(frozen=True)
class LanguageTokens:
    """A model's language tokens, and where they go.

    With `marks="both"`, each side begins with its own language's token. With "target", the source begins with the
    target language's. A tag is a language as the user wrote it, and a code is the model's name for it.
    """

    marks: Literal["none", "target", "both"] = "none"
    template: str = "{}"  # Makes a token of a code.
    codes: tuple[str, ...] = ()
    instruction: str = ""  # A template of the prefix, with places for the English names of both languages.
    known_prefixes: tuple[str, ...] = ()  # The prefixes that the model is known to have been trained on.
    before_token: str = ""  # A piece that goes before the source's language token.

    def to_json(self) -> dict[str, Any]:
        stored = {
            "marks": self.marks,
            "form": self.template,
            "codes": self.codes,
            "instruction": self.instruction,
            "instructed": self.known_prefixes,
        }
        if self.before_token:  # Left out if unused, so that older checksums stay valid.
            stored["before_token"] = self.before_token
        return stored

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(
            marks=stored["marks"],
            template=stored["form"],
            codes=tuple(stored["codes"]),
            instruction=stored["instruction"],
            known_prefixes=tuple(stored["instructed"]),
            before_token=stored.get("before_token", ""),
        )

    def token(self, code: str) -> str:
        return self.template.format(code)

    def prefix(self, direction: Direction) -> str:
        """Returns the text that goes before each source: the direction's own prefix, or else the instruction."""
        if direction.prefix is not None or not self.instruction or not direction.target_lang:
            return direction.prefix or ""
        source_name = languages.english_name(direction.source_lang or "en")
        return self.instruction.format(source_name, languages.english_name(direction.target_lang))

    def tokens(self, direction: Direction) -> list[str]:
        """Returns the language tokens of `direction`: the one that begins the source, then any for the target."""
        tags = self._required_tags(direction)
        if missing := [argument(name) for name, tag in tags.items() if not tag]:
            raise UserError(
                f"This model knows several languages, so it needs {' and '.join(missing)}. "
                f"Give a tag such as de or zh-TW, or one of its codes, such as {self.codes[0]}."
            )
        return [self.token(self._code(tag, argument(name, tag))) for name, tag in tags.items()]

    def new_languages(self, directions: Sequence[Direction], related: str) -> dict[str, list[str]]:
        """Returns a new code for each language that has no token, with the codes whose tokens it starts from."""
        new_codes: dict[str, list[str]] = {}
        for direction in directions:
            for name, tag in self._required_tags(direction).items():
                if not tag or _matching_code(tag, [*self.codes, *new_codes]):
                    continue
                code = languages.code_like(tag, self.codes)
                if not code:
                    raise UserError(
                        f"{argument(name, tag)} is no language tag.{self._suggest(tag)} Give an ISO 639 code, with "
                        "its script if that is not the usual one, as in sr-Latn. qaa to qtz are free for private use."
                    )
                new_codes[code] = relatives = self._relatives(tag, related)
                log.info(
                    "%s gets the new token %s, which starts from %s. To choose, add the script to the tag, as in "
                    "sr-Latn, or set init.related_lang.",
                    argument(name, tag),
                    self.token(code),
                    ", ".join(relatives) if len(relatives) < 6 else f"{len(relatives)} languages",
                )
        if related and not new_codes:
            log.warning("init.related_lang=%s has no effect, for no language token is added.", related)
        return new_codes

    def override_direction(self, stored: Direction, requested: Direction) -> Direction:
        """Returns `requested`, with what it leaves unset taken from `stored`.

        A stored prefix names the stored target language, so it is dropped when another one is requested.
        """
        if requested.prefix is None and stored.prefix and (self.instruction or self.marks == "target"):
            if languages.differ(requested.target_lang, stored.target_lang):
                stored = stored._replace(prefix=None)
            elif requested.target_lang and not stored.target_lang:
                log.warning(
                    "The model keeps its prefix %r, whatever the languages. %s replaces it.",
                    stored.prefix,
                    argument("prefix"),
                )
        return requested.with_defaults(stored)

    def log_direction(self, direction: Direction) -> None:
        """Logs the tokens and the prefix of `direction`. Raises UserError if the model cannot take it."""
        tokens, prefix = self.tokens(direction), self.prefix(direction)
        if tokens:
            log.info("Language tokens: %s.", " to ".join(tokens))
        if prefix:
            log.info("Prefix: %r.", prefix)
        if self.known_prefixes and direction.prefix is None and prefix not in self.known_prefixes:
            log.warning(
                "This model is known to follow %s. Choose with %s and %s, or with %s.",
                ", ".join(map(repr, self.known_prefixes)),
                argument("source_lang"),
                argument("target_lang"),
                argument("prefix"),
            )

    def _required_tags(self, direction: Direction) -> dict[str, str]:
        """Returns the languages that must have a token, by the name of their argument."""
        if self.marks == "both":
            return {"source_lang": direction.source_lang, "target_lang": direction.target_lang}
        prefix_is_token = (direction.prefix or "").strip() in map(self.token, self.codes)
        if self.marks == "target" and not prefix_is_token:
            return {"target_lang": direction.target_lang}
        return {}

    def _code(self, tag: str, setting: str) -> str:
        """Returns the model's code for `tag`. `setting` is how the user gave the tag, for the error message."""
        if code := _matching_code(tag, self.codes):
            return code
        relatives = languages.relatives(tag, self.codes)
        hint = f" It has {', '.join(relatives)}." if relatives else self._suggest(tag)
        raise UserError(
            f"{setting}: the model has no token for this language.{hint} Training with {argument('init')} can add one."
        )

    def _relatives(self, tag: str, related: str) -> list[str]:
        """Returns the code of `related`, or else those of `tag`'s language family, of its script, or all."""
        if related:
            return [self._code(related, f"init.related_lang={related}")]
        same_script = [code for code in self.codes if languages.script(code) == languages.script(tag)]
        return languages.relatives(tag, self.codes) or same_script or list(self.codes)

    def _suggest(self, tag: str) -> str:
        code = languages.named_by(tag)
        return f" Did you mean {code}?" if code not in ("", tag) else suggest(tag, self.codes)


def _matching_code(tag: str, codes: Sequence[str]) -> str | None:
    """Returns the one of a model's `codes` that serves the language and script of `tag`."""
    if code := languages.offered_for(tag, codes):
        return code
    for code, meaning in _MISNAMED_CODES.items():
        if code in codes and languages.offered_for(tag, [meaning]):
            return code
    return None
