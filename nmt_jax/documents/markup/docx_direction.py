"""Gives the paragraphs and runs of a Word document the direction of their text, which Word does not work out itself."""

import copy

import regex
from lxml import etree

from nmt_jax.corpora import xml

_RIGHT_TO_LEFT = regex.compile(r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}]")
_LEFT_TO_RIGHT = regex.compile(r"\p{Bidi_Class=L}")
# Word reverses the order of such words if they are in a right-to-left run.
LATIN_PHRASE = regex.compile(r"(\p{Latin}[\p{Latin}\d]*+(?:[ .,'&/:@_=?#-]++[\p{Latin}\d]++)*+)")
# The schema fixes the order of properties. These are the ones that follow each of ours.
_SUCCESSORS = {
    "bidi": "adjustRightInd snapToGrid spacing ind contextualSpacing mirrorIndents suppressOverlap jc textDirection "
    "textAlignment textboxTightWrap outlineLvl divId cnfStyle rPr sectPr pPrChange",
    "rtl": "cs em lang eastAsianLayout specVanish oMath rPrChange",
}
_BY_SCRIPT = ("b", "i", "sz")  # A right-to-left run heeds only `bCs`, `iCs` and `szCs`.


def with_directions(name: str, part: bytes, *, is_right_to_left: bool) -> bytes:
    """Returns a part of a document that has been translated into a language of this direction."""
    if not is_right_to_left and b":bidi/>" not in part and b":bidi " not in part:
        return part
    root = xml.parse(name, part, True)
    namespace = f"{{{etree.QName(root).namespace}}}"
    for paragraph in root.iter(f"{namespace}p"):
        # A text box has paragraphs of its own.
        runs = [run for run in paragraph.iter(f"{namespace}r") if next(run.iterancestors(paragraph.tag)) is paragraph]
        texts = ["".join(text.text or "" for text in run.iterchildren(f"{namespace}t")) for run in runs]
        if not (_RIGHT_TO_LEFT if is_right_to_left else _LEFT_TO_RIGHT).search("".join(texts)):
            continue
        _set_switch(paragraph, "bidi", is_right_to_left)
        for run, text in zip(runs, texts, strict=True):
            is_on = bool(_RIGHT_TO_LEFT.search(text)) or (is_right_to_left and not _LEFT_TO_RIGHT.search(text))
            if text:
                _set_switch(run, "rtl", is_on)
            if text and is_on:
                _copy_for_complex_script(run[0])
    content: bytes = etree.tostring(root.getroottree(), encoding="UTF-8", xml_declaration=True, standalone=True)
    return content


def _set_switch(element: xml.Element, name: str, is_on: bool) -> None:
    """Turns a property of a paragraph or a run on, or off if it states it."""
    namespace = f"{{{etree.QName(element).namespace}}}"
    properties = element.find(f"{element.tag}Pr")
    switch = None if properties is None else properties.find(namespace + name)
    if switch is not None:
        switch.attrib.clear()
        if not is_on:
            switch.set(f"{namespace}val", "0")  # Its style may have it on.
    elif is_on:
        if properties is None:
            element.insert(0, properties := element.makeelement(f"{element.tag}Pr"))
        successors = _SUCCESSORS[name].split()
        later = (index for index, child in enumerate(properties) if xml.name_of(child) in successors)
        properties.insert(next(later, len(properties)), element.makeelement(namespace + name))


def _copy_for_complex_script(run_properties: xml.Element) -> None:
    for stated in list(run_properties):
        if xml.name_of(stated) in _BY_SCRIPT and run_properties.find(f"{stated.tag}Cs") is None:
            stated.addnext(twin := copy.copy(stated))
            twin.tag = f"{stated.tag}Cs"
