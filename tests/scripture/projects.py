"""Made-up projects and jobs."""

import json
import re

from tests import helpers

NUMBERS = {"GEN": 1, "1KI": 11, "PSA": 19, "DAN": 27, "MAL": 39, "MAT": 41, "MRK": 42, "LUK": 43, "SUS": 76}
ORIGINAL, SEPTUAGINT, VULGATE, ENGLISH = 1, 2, 3, 4


def project(folder, versification=ENGLISH, settings="", terms=None, **books):
    folder.mkdir(parents=True)
    (folder / "Settings.xml").write_text(
        f"<ScriptureText><Versification>{versification}</Versification>{settings}"
        '<Naming PrePart="" PostPart="P.SFM" BookNameForm="41MAT"/></ScriptureText>'
    )
    for book, usfm in books.items():
        (folder / f"{NUMBERS[book]:02}{book}P.SFM").write_bytes(f"\\id {book}\n{usfm}\n".encode())
    if terms:
        rows = (
            f'<TermRendering Id="{id}"><Renderings>{text}</Renderings></TermRendering>' for id, text in terms.items()
        )
        (folder / "TermRenderings.xml").write_bytes(
            f"<TermRenderingsList>{''.join(rows)}</TermRenderingsList>".encode()
        )
    return folder


def job(folder, sources, targets, options=None, languages=("es", "en"), **selection):
    def listed(files):
        return [file if isinstance(file, dict) else {"location": str(file), "format": "paratext"} for file in files]

    corpus = {"id": "c1", "sourceFiles": listed(sources), "targetFiles": listed(targets), **selection}
    values = {"engineId": "e1", "buildId": "b1", "sourceLanguage": languages[0], "targetLanguage": languages[1]}
    (folder / "job.json").write_text(json.dumps({**values, "options": options or {}, "corpora": [corpus]}))
    return folder / "job.json"


def pairs_in(workdir):
    return list(zip(*(helpers.read_lines(workdir / f"train.{side}.txt") for side in ("src", "trg")), strict=True))


def records_in(workdir, side="src"):
    return json.loads((workdir / f"pretranslate.{side}.json").read_bytes())


def structure(usfm):
    """Returns every marker that begins a line or a cell, with its number, but for a draft's own remarks."""
    usfm = re.sub(r"\\rem Machine draft.*", "", usfm)
    return re.findall(r"(?m)\\[cv] \S+|\\t[ch]r?\d|^\\(?![cv] )[a-z]+\d?", usfm)


def empty_lines(usfm):
    """Counts the lines of poetry with no text of their own and no verse after them."""
    return len(re.findall(r"(?m)^\\q\d?\s*\n(?!\\v )|^\\v \S+\s*$", usfm))
