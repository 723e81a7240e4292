"""A term base in TBX 2 (`<martif>`) or 3 (`<tbx>`), as a corpus or a glossary."""

from collections.abc import Iterator

from nmt_jax.corpora import language_codes, xml
from nmt_jax.corpora.base import Format, ReadOptions
from nmt_jax.corpora.language_codes import language_arguments, matching_codes
from nmt_jax.errors import OtherLanguage, UserError
from nmt_jax.records import SOURCE, TARGET, Example

_CONCEPTS = ("termEntry", "conceptEntry")
_STATUS_TYPES = ("administrativeStatus", "normativeAuthorization", "usageStatus")
_NOT_TO_USE = ("deprecated", "superseded", "notrecommended", "obsolete", "forbidden")


def read_languages(name: str, options: ReadOptions) -> tuple[str, str]:
    """Returns the source and the target language in which the file is read."""
    stated_source, available = _scan_languages(name)
    return language_codes.choose_direction(name, available, stated_source, options)


def read_pairs(name: str, options: ReadOptions) -> Iterator[Example]:
    """Yields each source term of a concept with its preferred target term. One that is deprecated is no target."""
    stated_source, available = _scan_languages(name)
    wanted = language_codes.choose_direction(name, available, stated_source, options)
    source_codes, target_codes = (matching_codes(language, available) for language in wanted)
    if not (source_codes and target_codes):
        raise OtherLanguage(f"{name} has {', '.join(available)}. Name two of them with {language_arguments()}.")
    for concept in xml.records(name, *_CONCEPTS):
        sections = _language_sections(concept)
        source_code = next((code for code in source_codes if code in sections), "")
        target_code = next((code for code in target_codes if code in sections and code != source_code), "")
        if not (source_code and target_code):
            yield Example({SOURCE: "", TARGET: ""}, name, concept.sourceline, "no_language")
            continue
        terms = [term for term in sections[target_code].iter("{*}term") if not _status(term).startswith(_NOT_TO_USE)]
        target = max(terms, key=lambda term: _status(term).startswith("preferred"), default=None)
        for source in sections[source_code].iter("{*}term"):
            streams = {SOURCE: _text(source), TARGET: "" if target is None else _text(target)}
            yield Example(streams, name, source.sourceline, "deprecated" if target is None else "")


def _scan_languages(name: str) -> tuple[str, list[str]]:
    """Returns the language of the file's root, which is usually the source, and those of all its terms."""
    stated_source, available = "", dict[str, None]()
    for concept in xml.records(name, *_CONCEPTS, preview=True):
        stated_source = concept.getroottree().getroot().get(xml.LANG, "")
        available.update(dict.fromkeys(_language_sections(concept)))
    if not available:
        raise UserError(f"{name} has no term with a language. Check that it is a TBX file with some entries.")
    return stated_source, list(available)


def _language_sections(concept: xml.Element) -> dict[str, xml.Element]:
    sections = reversed(list(concept.iterchildren("{*}langSet", "{*}langSec")))
    return {
        code: section for section in sections if (code := (section.get(xml.LANG) or section.get("lang", "")).strip())
    }


def _status(term: xml.Element) -> str:
    """Returns a term's status in lower case, such as `preferredterm-admn-sts`, or "" if it has none."""
    for note in term.getparent().iter("{*}termNote", "{*}administrativeStatus"):
        if note.get("type", _STATUS_TYPES[0]) in _STATUS_TYPES:
            return "".join(_text(note).lower().split())
    return ""


def _text(element: xml.Element) -> str:
    return " ".join("".join(element.itertext()).split())


FORMAT = Format("TBX", (".tbx",), read_pairs, read_languages=read_languages, xml_root="martif")
