import pytest

from nmt_jax.text import placeholders, verbatim
from nmt_jax.text.placeholders import Role


def texts(text):
    return [span.text for span in verbatim.find(text)]


@pytest.mark.parametrize(
    "span",
    [
        *("%s", "<%s>", "<me@a.org>", "{0}", '<a href="x">', "<input disabled>", "{0, number, integer}"),
        *("{0:dd MMM yyyy}", "`git add <file> -p`", "``a``", "snake_case", "MAX_SIZE", "os.path.join", "print()"),
        *("getUserName", "iPhone", "NullPointerException", "__init__", "a_b.c_d", "page_%d.png", "*.txt", "résumé.pdf"),
        *("src/main.py", "/usr/local/bin", "~/.bashrc", "./run", r"C:\Program Files\App\a.exe", "example.com/a/b"),
        *("Ctrl+Shift+S", "F5", "a1b2c3d", "AB-1234-XY", "123e4567-e89b-12d3-a456-426614174000", "C++", "C#", "eBay"),
        *("main.c", "example.de", "t.co/abc", "s3://a/b", "tom.o'neil@a.org", "debug=true", "<code>git push</code>"),
        *("[[user]]", r"\(name)", "[12]", "<size=20>"),
        *("@ann_b", "#MondayBlues", "😀", "👩🏽‍💻", "🇩🇪", "❤️", "1️⃣", "™"),
    ],
)
@pytest.mark.parametrize("frame", ["See {}.", "({}), then", "请看{}吧。", "انظر {}،"])
def test_each_kind_is_found_whole(span, frame):
    assert texts(frame.replace("{}", span)) == [span]


@pytest.mark.parametrize(
    "span",
    [
        "--dry-run",
        "--out=a/b",
        "--name=%s",
        "-v",
        "-rf",
        "-Wall",
        ".gitignore",
        ":name",
        ":)",
        ":-(",
        ";)",
        "<3",
        "^_^",
        ":tada:",
    ],
)
def test_options_and_emoticons_stand_between_spaces(span):
    assert texts(f"So {span} it is, {span}.") == [span, span]


@pytest.mark.parametrize(
    ("text", "marks"),
    [
        ("A **big** dog", ["**", "**"]),
        ("A *big dog*.", ["*", "*"]),
        ("A _big_ dog", ["_", "_"]),
        ("A **big *red* dog**", ["**", "*", "*", "**"]),
        ("一只**大**狗", ["**", "**"]),
        ("See [the dog](https://a.org/b_(c)).", ["[", "](https://a.org/b_(c))"]),
        ('![A dog](img/dog.png "Rex")', ["![", '](img/dog.png "Rex")']),
        ("<No file selected>", ["<", ">"]),
        ("<%d files selected>", ["%d"]),
        ("He {note: he is old} ran", ["{", "}"]),
        ("A [b]big[/b] dog", ["[b]", "[/b]"]),
        ("<![CDATA[A dog]]>", ["<![CDATA[", "]]>"]),
        ("A dog[= cat] ran", ["[=", "]"]),
    ],
)
def test_words_between_marks_are_left_to_translate(text, marks):
    assert texts(text) == marks
    assert verbatim.has_words(text)


def test_marks_open_and_close():
    roles = [span.role for span in verbatim.find("**a** <i>b</i> %s 😀")]
    assert roles == [Role.OPENING, Role.CLOSING, Role.OPENING, Role.CLOSING, Role.WORD, Role.SYMBOL]


@pytest.mark.parametrize(
    "text",
    [
        *("and/or, km/h, 1/2, he/she/it", "e.g. at 3 p.m., the U.S.A.", "It ended.Then it began.", "2 * 3 * 4, a*b*c"),
        *(
            "Wait--no -- yes",
            "-Hola. -A ver.",
            "I don`t and he won`t",
            "McDonald and MacLeod",
            "LehrerInnen, Lehrer*innen",
        ),
        *(
            "It is #1",
            "In Washington, D.C. now",
            "A 10-year-old at 10h30, 2x4",
            "a < b > c",
            "At 10:30: (a) one; (b) two",
            "[sic] (so)",
            "tHIS",
            "Ein- und Ausgang, -ung",
        ),
        *("می‌خواهم", "ශ්‍රී ලංකා", "ฉันชอบแมว", "İstanbul'da %50", "Příliš žluťoučký kůň."),
    ],
)
def test_prose_has_none(text):
    assert texts(text) == [span.text for span in placeholders.find(text)]


def test_training_masks_what_it_always_has():
    assert placeholders.mask("<No file selected> a_b 😀 <%s>") == ["{0} a_b 😀 <{1}>"]


def test_only_a_span_that_is_gone_is_missing():
    assert not verbatim.any_missing("<No file selected> a_b", "a_b <Ningún archivo elegido>")
    assert not verbatim.any_missing("I speak isiZulu", "Hablo zulú")
    assert verbatim.any_missing("Run a_b 😀", "Ejecuta a_b")
