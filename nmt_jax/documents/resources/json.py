"""JSON resources: nested objects of texts, i18next's, Flutter's ARB, and those of browser extensions and FormatJS."""

import bisect
import dataclasses
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import regex

from nmt_jax.documents.base import Segment
from nmt_jax.documents.resources.plurals import PluralForms
from nmt_jax.documents.resources.settings import is_setting
from nmt_jax.documents.slots import Filling, Slot, SlotDocument, text_slot
from nmt_jax.documents.tags import Kind, Part, TaggedText, protecting
from nmt_jax.documents.text_editing import Edit, TextFile
from nmt_jax.records import Direction, is_text
from nmt_jax.text import languages
from nmt_jax.text.plural_categories import CATEGORIES

_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_COMMENT = r"//[^\n]*+|/\*(?:[^*]|\*(?!/))*+(?:\*/)?"
# Editors and many loaders allow comments, and a comma after the last member.
_TOLERATED = re.compile(rf"({_STRING})|{_COMMENT}|,(?=(?:\s|{_COMMENT})*+[\]}}])")
_TOKEN = re.compile(rf'{_STRING}|[\[\]{{}}]|[^\s"\[\]{{}}:,]++')
_SPACE_BEFORE = regex.compile(r"(?r)(?:\r?\n)?[ \t]*")
_MAX_DEPTH = 200
_PLURAL_KEY = re.compile(rf"(?P<stem>(?:.*[_.])?)(?P<category>{'|'.join(CATEGORIES)})", re.DOTALL)
_COUNT = re.compile(r"%?\{\{?\s*(?:count|n)\s*(?:,[^{}]*)?\}\}?|%d")
_NESTED_KEY = re.compile(r"\$t\([^()]{1,500}\)|(?<!\S)@(?:\.\w+)?:[\w.]*\w")  # Of i18next and Vue I18n.
_INTERVAL = re.compile(r"(?:\A|\];\s*+)\([-\dinf]++\)\[|\];?\s*+\Z")  # As in `(1)[one file];(2-inf)[some files];`.
# Before version 21, i18next numbered the forms of a language that has not just `key` and `key_plural`.
_NUMBERED_FORMS = {
    language: categories.split()
    for group, categories in {
        "fa id ja ka km ko ky lo ms su th tt ug vi wo zh": "other",
        "be pl ru uk": "one few many",
        "bs cs hr lt ro sk sr": "one few other",
        "ar": "zero one two few many other",
        "cy": "one two other other",
        "ga": "one two few many other",
        "gd": "one two few other",
        "he": "one two other other",
        "lv": "one other zero",
        "mt": "one few many other",
        "sl": "other one two few",
    }.items()
    for language in group.split()
}
# Under one of these keys, a single word in lower case is a setting.
_SETTING_KEY = re.compile(r"(?i:id|key|type|kind|slug|icon|class|colou?r|lang|language|locale|code|dir|format|value)")
_SETTING = re.compile(r"[a-z][\w./:-]*")
_MESSAGE_KEYS = ("message", "defaultMessage")
_KEYS_BESIDE_MESSAGE = {*_MESSAGE_KEYS, "description", "placeholders", "id"}


@dataclasses.dataclass(slots=True)
class _Value:
    """A value and where it is written. In an array, its `key` is its index."""

    key: str
    key_start: int
    start: int
    end: int = 0
    text: str | None = None  # If it is a string.
    members: list["_Value"] = dataclasses.field(default_factory=list)
    is_object: bool = False


class _PluralGroup(NamedTuple):
    stem: str  # The key without its category, as in `files_`.
    forms: dict[str, _Value]


class JsonDocument(SlotDocument):
    """A JSON file. Its strings are segments, whose context is the path of their keys."""

    def __init__(self, name: str, content: bytes, encoding: str = "utf-8") -> None:
        self._json = file = TextFile(name, content, encoding)
        root = _parse(file)
        self._locale = next((member for member in root.members if member.key == "@@locale" and member.text), None)
        self.direction = Direction(source_lang=self._locale.text or "" if self._locale else "")
        # Flutter has its plurals in ICU messages, and makes a method of each key.
        self._has_plural_keys = not (self._locale or name.lower().endswith(".arb"))
        entries = (member for member in root.members if not member.key.startswith(("@", "$")))
        self._has_only_messages = all(
            any(child.key in _MESSAGE_KEYS for child in entry.members)
            for entry in entries
            if entry.text or entry.members
        )
        self._set_slots(file, self._slots_of(root, "", ""))

    def _language_edits(self, target_lang: str) -> Iterator[Edit]:
        if self._locale:
            locale = languages.standardize(target_lang).replace("-", "_")
            yield Edit(self._locale.start, self._locale.end, json.dumps(locale))

    def _slots_of(self, value: _Value, path: str, note: str) -> Iterator[Slot]:
        if value.text is not None:
            if not (is_setting(value.text) or (_SETTING_KEY.fullmatch(value.key) and _SETTING.fullmatch(value.text))):
                source, place = TaggedText(_parts(value)), Segment("", self._json.line_of(value.start), path, note)
                yield from text_slot(value.start, value.end, source, place, lambda *given: self._string(value, *given))
            return
        by_key = {member.key: member for member in value.members}
        message = next((by_key[key] for key in _MESSAGE_KEYS if key in by_key), None)
        if message and message.text is not None and self._is_described_message(by_key, path):
            yield from self._slots_of(message, path, _description(value))
            return
        groups = _plural_groups(value) if self._has_plural_keys else []
        forms = {form.start for group in groups for form in group.forms.values()}
        removable = forms - {group.forms["other"].start for group in groups}
        for group in groups:
            yield from self._plural_slots(group, value.members, removable, path)
        for singular, plural in _suffixed_pairs(by_key) if self._has_plural_keys else ():
            if not forms & {singular.start, plural.start}:
                forms |= {singular.start, plural.start}
                yield from self._pair_slots(singular, plural, path)
        for member in value.members:
            if member.start not in forms and not (member.key.startswith("@") or member.key in ("$schema", "$id")):
                metadata = by_key.get(f"@{member.key}")
                member_path = f"{path}.{member.key}" if path else member.key
                yield from self._slots_of(member, member_path, _description(metadata) if metadata else "")

    def _is_described_message(self, by_key: Mapping[str, _Value], path: str) -> bool:
        """Returns whether an object is one message with notes for translators, and not several texts for readers."""
        if not (path and by_key.keys() <= _KEYS_BESIDE_MESSAGE):
            return False
        is_entry = (self._has_only_messages and "." not in path) or self._json.name.lower().endswith("messages.json")
        return "defaultMessage" in by_key or "placeholders" in by_key or is_entry

    def _pair_slots(self, singular: _Value, plural: _Value, path: str) -> Iterator[Slot]:
        """Yields the slot of a `key` and its `key_plural`, which becomes `key_0`, `key_1`, … where i18next needs it."""
        forms = PluralForms({"one": _parts(singular), "other": _parts(plural)}, _COUNT)

        def write(translation: str, filling: Filling) -> list[Edit]:
            parts = forms.translated(translation, filling)
            numbered = _NUMBERED_FORMS.get(languages.primary(filling.target_lang))
            categories = dict(enumerate(numbered)) if numbered else {"plural": "other"}
            members = {f"{singular.key}_{end}": parts.get(name, parts["other"]) for end, name in categories.items()}
            # `key` stays in every language, for the calls that give no count.
            first = self._string(singular, parts.get("one", parts["other"]), filling)
            return [Edit(singular.start, singular.end, first), self._replace_member(plural, members, filling)]

        if forms.has_words:
            start, context = min(singular.start, plural.start), ".".join(filter(None, [path, singular.key]))
            yield Slot(start, Segment(forms.text, self._json.line_of(start), context), write)

    def _replace_member(self, member: _Value, strings: Mapping[str, list[Part]], filling: Filling) -> Edit:
        """Returns an edit that puts strings with their keys in the place of a member, each laid out as that is."""
        text = self._json.text
        gap = _SPACE_BEFORE.match(text, 0, member.key_start)[0]
        colon = text[text.rindex('"', 0, member.start) + 1 : member.start]
        written = (
            json.dumps(key, ensure_ascii=False) + colon + self._string(member, parts, filling)
            for key, parts in strings.items()
        )
        return Edit(member.key_start, member.end, f",{gap}".join(written))

    def _plural_slots(
        self, group: _PluralGroup, members: Sequence[_Value], removable: set[int], path: str
    ) -> Iterator[Slot]:
        """Yields the slot of a group, which rewrites its `other` as all forms and removes the rest."""
        stem, other = group.stem, group.forms["other"]
        parts = {category: _parts(form) for category, form in group.forms.items()}
        plural = PluralForms(parts, _COUNT, is_ordinal=stem.endswith("_ordinal_"))

        def write(translation: str, filling: Filling) -> list[Edit]:
            strings = {stem + category: parts for category, parts in plural.translated(translation, filling).items()}
            removals = _removals([form for form in group.forms.values() if form is not other], members, removable)
            return [self._replace_member(other, strings, filling), *removals]

        if plural.has_words:
            first = min(form.start for form in group.forms.values())
            context = ".".join(filter(None, [path, stem[:-1]]))
            yield Slot(first, Segment(plural.text, self._json.line_of(first), context), write)

    def _string(self, source: _Value, parts: list[Part], filling: Filling) -> str:
        """Returns a string, with `\\u` escapes if its source has them for letters."""
        written = self._json.text[source.start : source.end]
        return json.dumps(
            filling.join(parts, str), ensure_ascii=written.isascii() and not (source.text or "").isascii()
        )


def _parts(value: _Value) -> list[Part]:
    text = value.text or ""
    pieces = protecting(_INTERVAL, text, Kind.BREAK) if value.key.endswith("_interval") else [text]
    return [
        part for piece in pieces for part in (protecting(_NESTED_KEY, piece) if isinstance(piece, str) else [piece])
    ]


def _description(value: _Value) -> str:
    return next((member.text or "" for member in value.members if member.key == "description"), "")


def _suffixed_pairs(by_key: Mapping[str, _Value]) -> Iterator[tuple[_Value, _Value]]:
    """Yields each `key` with its `key_plural`, if that shows a count. Else a program may ask for either by name."""
    for key, singular in by_key.items():
        plural = by_key.get(f"{key}_plural")
        if singular.text and plural and _COUNT.search(plural.text or "") and f"{key}_0" not in by_key:
            yield singular, plural


def _plural_groups(value: _Value) -> list[_PluralGroup]:
    """Returns the members that are forms of one text, such as `files_one` and `files_other`."""
    by_stem: dict[str, dict[str, _Value]] = {}
    for member in value.members:
        if member.text is not None and (match := _PLURAL_KEY.fullmatch(member.key)):
            by_stem.setdefault(match["stem"], {})[match["category"]] = member
    return [
        _PluralGroup(stem, forms)
        for stem, forms in by_stem.items()
        # `step_one`, `step_two` and `gender_other` show no count, and neither lacks nor needs a form.
        if "other" in forms
        and (_COUNT.search(forms["other"].text or "") or forms.keys() - {"zero"} == {"one", "other"})
    ]


def _removals(removed: Sequence[_Value], members: Sequence[_Value], removable: set[int]) -> Iterator[Edit]:
    """Yields edits that remove members, each with the comma after it, or with that before it at the object's end."""
    last_kept = next(member for member in reversed(members) if member.start not in removable)
    for member in removed:
        index = bisect.bisect_left(members, member.start, key=lambda member: member.start)
        if member.start < last_kept.start:
            yield Edit(member.key_start, members[index + 1].key_start, "")
        else:
            yield Edit(members[index - 1].end, member.end, "")


def _parse(file: TextFile) -> _Value:
    """Checks the file with Python's parser, and then finds where each of its values is."""
    text = " " * file.start + _TOLERATED.sub(lambda match: match[1] or " " * len(match[0]), file.text[file.start :])
    too_deep = f"it is nested deeper than the limit of {_MAX_DEPTH}. Flatten it."
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        remedy = "If each line is an object, name it .jsonl." if error.msg == "Extra data" else "Correct it."
        raise file.error(error.pos, f"this is not JSON ({error.msg.removesuffix(' at')}). {remedy}") from None
    except RecursionError:
        raise file.error(0, too_deep) from None
    opened, key = [_Value("", 0, 0)], None
    for token in _TOKEN.finditer(text):
        parent = opened[-1]
        if token[0] in ("]", "}"):
            opened.pop().end = token.end()
        elif parent.is_object and not key:
            key = token
        else:
            name, key_start = (json.loads(key[0]), key.start()) if key else (str(len(parent.members)), token.start())
            parent.members.append(value := _Value(name, key_start, *token.span(), is_object=token[0] == "{"))
            key = None
            if token[0] in ("[", "{"):
                opened.append(value)
                if len(opened) > _MAX_DEPTH:
                    raise file.error(token.start(), too_deep)
            elif token[0].startswith('"'):
                value.text = json.loads(token[0])
            if not is_text(name + (value.text or "")):
                raise file.error(token.start(), "a \\u escape here is half of a character. Correct it.")
    return opened[0].members[0]
