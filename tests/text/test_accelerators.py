"""A menu accelerator is told from other uses of its mark, and goes on one letter of the translation."""

import pytest

from nmt_jax.text import accelerators
from nmt_jax.text.accelerators import Accelerator

WORDS = {"open", "door", "window", "exit", "cut", "no", "ok", "for", "mat", "format", "rock", "roll", "log", "in"}
WORDS |= {"login", "file", "name", "filename", "user", "id"}


def remove(label):
    return accelerators.remove(label, lambda word: word.lower() in WORDS)


@pytest.mark.parametrize(
    ("label", "plain", "marked"),
    [
        ("&Open", "Open", "&O"),
        ("Open the d&oor", "Open the door", "&o"),
        ("Close the _window", "Close the window", "_w"),
        ("~Open %s", "Open %s", "~O"),
        *(("E_xit", "Exit", "_x"), ("Cu_t", "Cut", "_t"), ("E&XIT", "EXIT", "&X"), ("N&o", "No", "&o")),
        *(("For&mat", "Format", "&m"), ("Pre&ferences...", "Preferences...", "&f"), ("&1 Open", "1 Open", "&1")),
        *(("開く(&O)...", "開く...", "&O"), ("Open (_O)", "Open", "_O"), ("&Открыть", "Открыть", "&О")),
        ("Save && E&xit", "Save & Exit", "&x"),
        ("_Open my_file.txt", "Open my_file.txt", "_O"),
        ("<b>_Open</b>&nbsp;it", "<b>Open</b>&nbsp;it", "_O"),
        ("Edit file(&s)", "Edit file", "&s"),
    ],
)
def test_an_accelerator_is_removed(label, plain, marked):
    assert remove(label) == (plain, Accelerator(*marked))


@pytest.mark.parametrize(
    "text",
    [
        *("R&D", "AT&T", "at&t", "Q&A", "M&Ms", "Tom & Jerry", "Tom&Jerry", "rock&roll", "a && b", "Save &&exit"),
        *("caf&eacute;", "a &amp; b", "&#233;", "http://a.b/?c=1&door", "a=1&door=2", "`&door`", "&Yes or &No"),
        *("snake_case", "file_name", "log_in", "user_id", "MAX_SIZE", "X_train", "_italics_", "_very good_ door"),
        *("__init__", "Call _setup first", "%(_door)s", "{_door}", "~5 minutes", "~/door", "~~Open~~", "~root"),
    ],
)
def test_other_uses_of_the_marks_are_left(text):
    assert remove(text) == (text, None)


@pytest.mark.parametrize(
    ("translation", "marked", "expected"),
    [
        ("Cerrar la ventana", "&C", "&Cerrar la ventana"),
        ("Salvar la ventana", "_V", "Salvar la _ventana"),
        ("Guardar como", "&m", "Guardar co&mo"),
        ("¿Abrir?", "~X", "¿~Abrir?"),
        ("Öffnen", "&O", "Ö&ffnen"),
        ("Открыть", "&O", "&Открыть"),
        ("فتح", "_O", "_فتح"),
        ("%s <b>{name}</b> abrir", "&s", "%s <b>{name}</b> &abrir"),
        ("Suchen & Ersetzen&nbsp;", "&E", "Suchen && &Ersetzen&nbsp;"),
        ("打开……", "&o", "打开(&O)……"),
        *(("打开...", "&o", "打开(&O)..."), ("PDFを開く：", "_P", "PDFを開く(_P)："), ("열기", "&O", "열기(&O)")),
        ("%s", "&O", "%s(&O)"),
    ],
)
def test_an_accelerator_goes_on_a_letter_of_the_translation(translation, marked, expected):
    assert accelerators.add(translation, Accelerator(*marked)) == expected
