"""How a model is told which languages to translate between."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any, Literal

from nmt_jax.errors import UserError, suggest
from nmt_jax.records import Direction
from nmt_jax.text import languages

log = logging.getLogger(__name__)

# NLLB-200 was trained on Santali in Ol Chiki, under a token that names the wrong script. FLORES-200 corrected the code.
_MISNAMED = {"sat_Beng": "sat_Olck"}


@dataclasses.dataclass(frozen=True)
class LanguageTokens:
    """With `marks="both"`, each side begins with its language's token. With "target", the source names the target."""

    marks: Literal["none", "target", "both"] = "none"
    form: str = "{}"  # Makes a token of a code.
    codes: tuple[str, ...] = ()
    instruction: str = ""  # A prefix, with places for the English names of both languages.
    instructed: tuple[str, ...] = ()  # The prefixes that the model is known to have learnt.
    before_token: str = ""  # A piece that goes before the source's language token.

    def stored(self) -> dict[str, Any]:
        """Returns the fields to store. An unused `before_token` is left out, so older checksums stay valid."""
        return {name: value for name, value in vars(self).items() if value or name != "before_token"}

    def token(self, code: str) -> str:
        return self.form.format(code)

    def prefix(self, direction: Direction) -> str:
        if direction.prefix is not None or not self.instruction or not direction.target_lang:
            return direction.prefix or ""
        return self.instruction.format(*map(languages.english_name, (direction.source_lang or "en", direction[1])))

    def needed(self, direction: Direction) -> dict[str, str]:
        """The languages that must have a token, by their flag."""
        if self.marks == "both":
            return {"--source_lang": direction.source_lang, "--target_lang": direction.target_lang}
        typed = (direction.prefix or "").strip() in map(self.token, self.codes)
        return {"--target_lang": direction.target_lang} if self.marks == "target" and not typed else {}

    def tokens(self, direction: Direction) -> list[str]:
        """One for each of `needed`."""
        needed = self.needed(direction)
        if missing := [flag for flag, tag in needed.items() if not tag]:
            raise UserError(
                f"This model knows several languages, so it needs {' and '.join(missing)}. "
                f"Give a tag such as de or zh-TW, or one of its codes, such as {self.codes[0]}."
            )
        return [self.token(self.code(tag, flag)) for flag, tag in needed.items()]

    def code(self, tag: str, flag: str) -> str:
        """Returns the model's code for the language `tag`, which the user gave as `flag`."""
        if code := _matching_code(tag, self.codes):
            return code
        near = languages.relatives(tag, self.codes)
        hint = f" It has {', '.join(near)}." if near else self._suggest(tag)
        raise UserError(f"{flag}={tag}: the model has no token for this language.{hint} `train --init` can add one.")

    def new_languages(self, directions: Sequence[Direction], related: str) -> dict[str, list[str]]:
        """A code for each language that lacks one, with the codes that its token should start from."""
        new: dict[str, list[str]] = {}
        for flag, tag in (item for direction in directions for item in self.needed(direction).items()):
            if tag and not _matching_code(tag, [*self.codes, *new]):
                code = languages.code_like(tag, self.codes)
                if not code:
                    raise UserError(
                        f"{flag}={tag} is no language tag.{self._suggest(tag)} Give an ISO 639 code, with its "
                        "script if that is not the usual one, as in sr-Latn. qaa to qtz are free for private use."
                    )
                same_script = [other for other in self.codes if languages.script(other) == languages.script(tag)]
                chosen = [self.code(related, "init.related_lang")] if related else languages.relatives(tag, self.codes)
                new[code] = like = chosen or same_script or list(self.codes)
                log.info(
                    "%s=%s gets the new token %s, which starts from %s. To choose, add the script to the tag, as in "
                    "sr-Latn, or set init.related_lang.",
                    *(flag, tag, self.token(code), ", ".join(like) if len(like) < 6 else f"{len(like)} languages"),
                )
        if related and not new:
            log.warning("init.related_lang=%s has no effect, for no language token is added.", related)
        return new

    def redirected(self, asked: Direction, own: Direction) -> Direction:
        """`asked` over `own`. A stored prefix names the stored target, so it gives way to another."""
        if asked.prefix is None and own.prefix and (self.instruction or self.marks == "target"):
            if languages.differ(asked.target_lang, own.target_lang):
                own = own._replace(prefix=None)
            elif asked.target_lang and not own.target_lang:
                log.warning("The model keeps its prefix %r, whatever the languages. --prefix replaces it.", own.prefix)
        return asked.with_defaults(own)

    def report(self, direction: Direction) -> None:
        tokens, prefix = self.tokens(direction), self.prefix(direction)
        if tokens:
            log.info("Language tokens: %s.", " to ".join(tokens))
        if prefix:
            log.info("Prefix: %r.", prefix)
        if self.instructed and direction.prefix is None and prefix not in self.instructed:
            log.warning(
                "This model is known to follow %s. Choose with --source_lang and --target_lang, or with --prefix.",
                ", ".join(map(repr, self.instructed)),
            )

    def _suggest(self, tag: str) -> str:
        code = languages.named_by(tag)
        return f" Did you mean {code}?" if code not in ("", tag) else suggest(tag, self.codes)


def _matching_code(tag: str, codes: Sequence[str]) -> str | None:
    """Returns the one of a model's `codes` that serves the language and script of `tag`."""
    if code := languages.offered_for(tag, codes):
        return code
    for code, meaning in _MISNAMED.items():
        if code in codes and languages.offered_for(tag, [meaning]):
            return code
    return None
