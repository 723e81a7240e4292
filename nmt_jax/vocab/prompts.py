"""The wording by which a language model is asked to translate: its publisher's, our default, or the user's."""

import difflib
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nmt_jax.config.schema import AUTOMATIC
from nmt_jax.errors import UserError, argument
from nmt_jax.records import Direction
from nmt_jax.text import languages

TEXT, EXAMPLES = "{text}", "{examples}"
_LANGUAGE_FIELD = re.compile(r"\{(source|target)(_code)?\}")
_EXAMPLES_FIRST = f"Reference the following translations:\n{EXAMPLES}\n\n"
_MILMMT_NAMES = {"zh": "Chinese (Simplified)", "nb": "Norwegian", "fil": "Tagalog", "bn": "Bengali", "yue": "Cantonese"}


def _milmmt_name(tag: str) -> str:
    code = languages.primary(tag)
    if code == "zh" and languages.script(tag) == "Hant":
        return "Chinese (Traditional)"
    return _MILMMT_NAMES.get(code) or languages.english_name(tag)


class ChatTemplateError(ValueError):
    """A chat template is damaged, breaks the rules of the sandbox, or refuses the messages."""


class PromptStyle(NamedTuple):
    """One way of asking. Its wordings have the fields of `fill_languages`, and `{text}`."""

    wording: str
    model_names: str = ""  # A pattern for the names of the models that were trained on it.
    is_chat: bool = True  # Whether it is a user's message in the chat template, and not a text to complete.
    follows_instructions: bool = False  # Whether the model heeds examples of terms and of similar sentences.
    with_examples: str = ""  # The wording that has `{examples}`, if they do not simply go first.
    without_source: str = ""  # The wording for an unknown source language, if it has one.
    has_bos: bool = True  # Whether a text to complete gets the tokenizer's leading tokens.
    language_name: Callable[[str], str] = languages.display_name
    language_code: Callable[[str], str] = languages.standardize


_LABELLED = "Translate this from {source} to {target}:\n{source}: {text}\n{target}:"
STYLES = {
    # Its chat template writes this too, but knows only some languages.
    "translategemma": PromptStyle(
        "You are a professional {source} ({source_code}) to {target} ({target_code}) translator. Your goal is to "
        "accurately convey the meaning and nuances of the original {source} text while adhering to {target} grammar, "
        "vocabulary, and cultural sensitivities.\nProduce only the {target} translation, without any additional "
        "explanations or commentary. Please translate the following {source} text into {target}:\n\n\n{text}",
        "translate-?gemma",
        language_name=languages.english_name,
    ),
    "milmmt": PromptStyle(_LABELLED, "milmmt", is_chat=False, has_bos=False, language_name=_milmmt_name),
    "gemmax2": PromptStyle(_LABELLED, "gemmax2", is_chat=False, language_name=languages.english_name),
    "hy-mt1": PromptStyle(
        "Translate the following segment into {target}, without additional explanation.\n\n{text}",
        "hunyuan-mt|hy-mt1",
        follows_instructions=True,
    ),
    "hy-mt2": PromptStyle(
        "Translate the following text into {target}. Note that you should only output the translated result without "
        "any additional explanation:\n\n{text}",
        "hy-mt",
        follows_instructions=True,
        with_examples=_EXAMPLES_FIRST + "Translate the following text into {target}. Note that you must ONLY output "
        "the translated result without any additional explanation:\n\n{text}",
    ),
    "seed-x": PromptStyle(
        "Translate the following {source} sentence into {target}:\n{text} <{target_code}>",
        "seed-x",
        is_chat=False,
        language_name=languages.english_name,
        language_code=languages.primary,
    ),
    "tower-plus": PromptStyle(
        "Translate the following {source} source text to {target}:\n{source}: {text}\n{target}: ",
        "tower-?plus",
        follows_instructions=True,
    ),
    "tower": PromptStyle(
        "Translate the following text from {source} into {target}.\n{source}: {text}\n{target}:",
        "towerinstruct",
        follows_instructions=True,
    ),
    "chat": PromptStyle(
        "Translate this {source} text into {target}. Reply with the translation only.\n\n{text}",
        follows_instructions=True,
        without_source="Translate this text into {target}. Reply with the translation only.\n\n{text}",
    ),
    "completion": PromptStyle(_LABELLED, is_chat=False),
}


def choose_style(model_names: Sequence[str], chat_template: str) -> str:
    """Returns the name of the style for a model that goes by any of `model_names`."""
    if has_structured_content(chat_template):
        return "translategemma"
    names = " ".join(model_names).lower().replace("_", "-")
    for name, style in STYLES.items():
        if style.model_names and re.search(rf"\b(?:{style.model_names})", names):
            return name if chat_template or not style.is_chat else "completion"
    return "chat" if chat_template else "completion"


def has_structured_content(chat_template: str) -> bool:
    """Whether the template takes a text and two language codes in place of a message, as TranslateGemma's does."""
    return "source_lang_code" in chat_template


def wording_of(style: PromptStyle, direction: Direction, *, with_examples: bool = False) -> str:
    """Returns the wording for a direction, whose prefix, if it has one, replaces that of `style`."""
    if direction.prefix is not None and direction.prefix not in (*STYLES, AUTOMATIC):
        wording = direction.prefix.replace("\\n", "\n")
        _check_wording(wording)
        if TEXT not in wording:
            wording = f"{wording.rstrip(' ')}\n{TEXT}" if wording else TEXT
    elif with_examples and style.with_examples:
        return style.with_examples
    else:
        wording = style.without_source if style.without_source and not direction.source_lang else style.wording
    return _EXAMPLES_FIRST + wording if with_examples else wording


def _check_wording(wording: str) -> None:
    """Refuses a user's wording that is a mistyped style, or has a mistyped field."""
    setting = argument("prefix")
    if re.fullmatch(r"[\w+-]+", wording) and (close := difflib.get_close_matches(wording.lower(), STYLES, 1, 0.75)):
        raise UserError(f"{setting} is {wording!r}, which is no style of prompt. Did you mean {close[0]}?")
    fields = re.findall(r"\{[^\W\d]\w*\}", _LANGUAGE_FIELD.sub("", wording))
    if unknown := [field for field in fields if field != TEXT]:
        raise UserError(
            f"{setting} has {unknown[0]}. Use {TEXT}, {{source}}, {{target}}, {{source_code}} or {{target_code}}."
        )
    if len(fields) > 1:
        raise UserError(f"{setting} may have {TEXT} only once.")


def warnings_about(wording: str, direction: Direction, style: PromptStyle) -> list[str]:
    """Returns a warning if the prompt cannot say which target language is wanted."""
    tag = direction.target_lang
    remedy = f"If that matters, write a {argument('prefix')} that names it."
    if "{target}" in wording and not _has_name(tag) and tag.islower():
        return [f"The prompt calls the target language {tag}, for which no name is known. {remedy}"]
    plain = direction._replace(target_lang=languages.primary(tag))
    has_variant = _has_name(tag) and languages.display_name(tag) != languages.english_name(tag)
    is_lost = has_variant and fill_languages(wording, direction, style) == fill_languages(wording, plain, style)
    if is_lost and names_target(wording) and languages.standardize(tag) not in ("zh-Hans", "zh-CN"):
        return [f"This model's prompt asks for {languages.english_name(tag)}, with no word of {tag}. {remedy}"]
    return []


def _has_name(tag: str) -> bool:
    return bool(languages.primary(tag)) and "[" not in languages.english_name(tag)


def names_target(wording: str) -> bool:
    return any(match[1] == "target" for match in _LANGUAGE_FIELD.finditer(wording))


def missing_languages(wording: str, direction: Direction) -> list[str]:
    """Returns the names of the arguments that a wording needs and `direction` lacks."""
    needed = sorted({f"{match[1]}_lang" for match in _LANGUAGE_FIELD.finditer(wording)})
    return [name for name in needed if not getattr(direction, name)]


def fill_languages(wording: str, direction: Direction, style: PromptStyle) -> str:
    """Fills in `{source}` and `{target}` with English names, and `{source_code}` and `{target_code}` with codes."""

    def value(match: re.Match[str]) -> str:
        tag = getattr(direction, f"{match[1]}_lang")
        if not languages.primary(tag) and not re.fullmatch(r"[\w ()'’,.-]{1,80}", tag):
            raise UserError(f"{argument(f'{match[1]}_lang', tag)} is no language. Give a tag such as de, or a name.")
        if not _has_name(tag):
            return str(tag)
        return style.language_code(tag) if match[2] else style.language_name(tag)

    return _LANGUAGE_FIELD.sub(value, wording)


def list_examples(examples: Sequence[tuple[str, str]]) -> str:
    """Returns what takes the place of `{examples}`."""
    return "\n".join(f"{source} translates to {target}" for source, target in examples)
