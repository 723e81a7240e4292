"""A PO file is read as msgfmt reads it, and its plural forms are paired by `Plural-Forms`."""

import os
import random
import sys
import threading

import pytest

from nmt_jax.corpora import CorpusSpec, ReadOptions, plurals, po_syntax, read_languages, read_pairs
from nmt_jax.errors import UserError
from tests import gettext_tools, helpers


def header(language="de", charset="UTF-8", plural_forms=""):
    rule = plural_forms and f"Plural-Forms: {plural_forms}\\n"
    return f'msgid ""\nmsgstr "Language: {language}\\nContent-Type: text/plain; charset={charset}\\n{rule}"\n\n'


@pytest.fixture
def pairs(tmp_path):
    def read(content, **options):
        (file := tmp_path / "a.po").write_bytes(content.encode() if isinstance(content, str) else content)
        examples = read_pairs(CorpusSpec.parse(str(file), ReadOptions(**options)))
        return [example.fault or (example.source, example.target) for example in examples]

    return read


def parsed_as_mo(content, piece_size=1 << 16):
    """What an MO file would hold, by our parser. The text reaches it in pieces of `piece_size`."""
    pieces, codec = po_syntax.decode("a.po", content, [], "utf-8")
    text = "".join(pieces)
    pieces = (text[start : start + piece_size] for start in range(0, len(text), piece_size))
    messages = {}
    for entry in po_syntax.Parser("a.po", pieces, codec):
        if entry.translations[0] and not entry.is_obsolete and (entry.is_header or not entry.is_fuzzy):
            source = entry.msgid if entry.msgid_plural is None else f"{entry.msgid}\0{entry.msgid_plural}"
            source = source if entry.context is None else f"{entry.context}\4{source}"
            messages[source.encode(codec)] = "\0".join(entry.translations).encode(codec)
    return messages


# The second bytes of 表, ソ, 功 and 許 are that of a backslash.
LETTERS = {"UTF-8": "ö€語\u2028\x85😀", "ISO-8859-2": "řő", "KOI8-R": "яж", "SHIFT_JIS": "表ソ", "BIG5": "功許"}
COMMENTS = ["#TODO", "#", '# "a', "#. note", "#: a.c:1", "#:b.c", "##", "#-#-#", "# fuzzy", '# msgid "x"', "# a\\\nb"]
FLAGS = ["#, fuzzy", "#,fuzzy", "#! fuzzy", "#, no-wrap fuzzy", "#, no-c-format", "#, fuzzyish", "#,"]


def random_catalogue(rng):
    charset, line_end = rng.choice(list(LETTERS)), rng.choice(["\n", "\r\n"])

    def spelt(character):
        if character in '"\\\n\t\a' and rng.random() < 0.7:
            return "\\" + {"\n": "n", "\t": "t", "\a": "a"}.get(character, character)
        if character in '"\\\n' or rng.random() < 0.2:
            form = rng.choice(["\\{:03o}", '\\{:o}""', '\\x{:02x}" "', '\\x0{:02X}""'])
            return "".join(map(form.format, character.encode(charset)))
        return character + rng.choices(["", "\\\n", '\\0cut" "'], [20, 1, 1])[0]

    def string(start=""):
        characters = rng.choices(f"ab7 #~|%'\"\\\n\t\a{LETTERS[charset]}", k=rng.randrange(5))
        return f'"{start}{"".join(map(spelt, characters))}."'

    lines = [rng.choice(COMMENTS), line_end, header(charset=charset)]
    for number in range(8):
        prefix = rng.choices(["", "#~ ", "#~"], [6, 1, 1])[0]
        comments = [*rng.sample(COMMENTS, 2), *rng.sample(FLAGS, rng.randrange(2))]
        if rng.random() < 0.2:
            comments.append(f"{prefix.strip() or '#'}| msgid {string('x')}".replace("\\\n", ""))
        tokens = [*rng.choice([[], ["msgctxt", '""'], ["msgctxt", string("c")]]), "msgid", string(f"m{number}")]
        if rng.random() < 0.3:
            tokens += ["msgid_plural", string("p"), "msgstr[0]", string("t"), "msgstr", "[", "01", "]", string("t")]
        else:
            tokens += ["msgstr", *rng.choice([['""'], ['""', string("t"), string()], [string("t")]])]
        lines += [comment + line_end for comment in comments]
        gaps = [" ", "\t", " \f", f"{line_end}{prefix}", f"{line_end}{line_end}  {prefix}"]
        lines += [prefix, *(token + rng.choice(gaps) for token in tokens), rng.choice([line_end, "# end\n"])]
    return "".join(lines).encode(charset)


@pytest.mark.parametrize("seed", range(4))
def test_random_catalogues_are_read_as_msgfmt_compiles_them(seed):
    rng = random.Random(seed)
    for _ in range(25):
        content = random_catalogue(rng)
        expected = gettext_tools.compiled(content)
        assert expected, content
        assert parsed_as_mo(content, rng.choice([1, 7, 1 << 16])) == expected, content


def test_a_damaged_catalogue_is_read_as_msgfmt_does_or_else_refused_cleanly():
    rng, accepted = random.Random(0), 0
    for _ in range(200):
        content = random_catalogue(rng)
        position = rng.randrange(content.index(b'\\n"\n\n') + 5, len(content))
        content = content[:position] + rng.choice([b"", b"\n", b"#", b'"', b" ", b"\\"]) + content[position + 1 :]
        try:
            messages = parsed_as_mo(content)
        except UserError as error:
            # msgfmt does not look at the bytes that escapes give, but they must be text.
            assert gettext_tools.compiled(content) is None or "this is not" in str(error), content
        else:
            expected = gettext_tools.compiled(content)
            accepted += expected is not None
            assert expected in (None, messages), content
    assert accepted > 30


@pytest.mark.parametrize("name", ["django.de.po", "django-admin.ru.po"])
@pytest.mark.parametrize("layout", ["--no-wrap", "--width=20", "--indent", "--strict", "--escape"])
def test_real_catalogues_are_read_alike_in_every_layout_of_msgcat(name, layout):
    content = helpers.shared(f"formats/{name}").read_bytes()
    messages, expected = parsed_as_mo(content), gettext_tools.compiled(content)
    assert parsed_as_mo(gettext_tools.run("msgcat", layout, "-", content=content).stdout) == messages
    assert {**messages, b"": b""} == {**expected, b"": b""}  # msgfmt drops a date from the header.


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('#TODO check\nmsgid "a"\nmsgstr "b"', [("a", "b")]),
        (r'msgid "Size \"big\"" msgstr "Gr\303\266\303" "\237e\tgro\xc3\x9f"', [('Size "big"', "Größe\tgroß")]),
        ('msgid"a"msgstr"b"msgid"c"msgstr"d"# end', [("a", "b"), ("c", "d")]),
        ('#~| msgid "x"\n#~ msgid "a"\n#~ msgstr ""\n#~ "b"\n#,fuzzy\nmsgid "c"\nmsgstr "d"', ["obsolete", "fuzzy"]),
        ('#, fuzzy\ndomain "other"\nmsgid "a"\nmsgstr "b"', [("a", "b")]),
        (b'# Andr\xe9\nmsgid "a"\nmsgstr "b"', [("a", "b")]),
        ('msgid "a"\r\nmsgstr ""\r\n"b\u2028c"\r\n'.encode("utf-16"), [("a", "b\u2028c")]),
        ((header(charset="CHARSET") + 'msgid "a" msgstr "ü"').encode("utf-8-sig"), [("a", "ü")]),
        (header(charset='ISO-" "8859-2').encode() + b'msgid "a" msgstr "\xf8\\370"', [("a", "řř")]),
        (b'msgid "a" msgstr "\xf8"\n' + header(charset="ISO-8859-2").encode(), [("a", "ř")]),
        (b"# charset=KOI8-R\n" * 9000 + header(charset="CP1250").encode() + b'msgid "a" msgstr "\xf8"', [("a", "ř")]),
        (header(charset="ISO-8859-1") + 'msgid "a" msgstr "Größe"', [("a", "Größe")]),
    ],
    ids=range(12),
)
def test_the_syntax_and_the_charsets_of_the_format(pairs, content, expected):
    assert pairs(content) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('msgid "a"\nmsgstr "b\n', "line 2: a string does not end"),
        ('msgid "a"\n\nmsgid "b"\nmsgstr ""', "line 3: expected msgstr"),
        ('msgid "a"\nmsgid_plural "b"\nmsgstr[1] ""', r"line 3: expected msgstr\[0\]"),
        ('msgid "a"\nmsgstr "C:\\dir"', r"line 2: \\d is no escape"),
        ('msgid "a"\n#~ msgstr "b"', "line 2: only part of this entry"),
        (b'msgid "a"\nmsgstr "\xe4"', "line 2: this is not utf-8 text"),
        ('# a\rmsgid "a"\rmsgstr "b"\r', "CR alone"),
        (header() + 'domain "b"\n' + header(charset="KOI8-R"), "line 5: this header says koi8-r"),
        ('msgid "a"\nmsgstr "' + "b" * 1_200_000, "line 2: longer than the limit"),
        ("#\n" * 100_010, "line 1: an entry has more than the limit"),
    ],
    ids=range(10),
)
def test_a_refusal_names_the_line_and_the_cause(pairs, content, message):
    with pytest.raises(UserError, match=message):
        pairs(content)


@pytest.mark.parametrize(
    ("plural_forms", "singular", "forms", "is_singular"),
    [
        ("nplurals=2; plural=n == 1;", "%d file", ["%d many", "%d one"], [False, True]),
        (plurals.usual_formula("ar"), "%d file", list("012345"), [False, True, False, False, False, False]),
        ("nplurals=1; plural=0;", "%d file", ["%d any"], [False]),
        ("nplurals=2; plural=n > 1;", "%d file", ["%d fichier", "%d fichiers"], [True, False]),
        ("nplurals=2; plural=n > 1;", "One file", ["Un fichier", "%d fichiers"], [True, False]),
        (plurals.usual_formula("ru"), "One file", ["%d файл", "%d файла", "%d файлов"], [False, False, False]),
        ("nplurals=INTEGER; plural=EXPRESSION;", "%d file", ["%d Datei", "%d Dateien"], [True, False]),
        ("nplurals=2; plural=1/0;", "%d file", ["%d Datei", "%d Dateien"], [True, False]),
    ],
)
def test_a_form_is_paired_with_the_source_that_it_translates(pairs, plural_forms, singular, forms, is_singular):
    translations = "".join(f'msgstr[{form}] "{text}"\n' for form, text in enumerate(forms))
    content = header(plural_forms=plural_forms) + f'msgid "{singular}"\nmsgid_plural "%d files"\n{translations}'
    assert pairs(content) == [(singular if is_singular[form] else "%d files", text) for form, text in enumerate(forms)]


@pytest.mark.parametrize("language", ["ja", "cs", "ro", "de", "lt", "lv", "fr", "pt_BR", "pt", "sr@latin", "sl", "pl"])
def test_the_usual_plural_rule_is_that_of_msginit(language):
    template = header("", "CHARSET", "nplurals=INTEGER; plural=EXPRESSION;").encode()
    made = gettext_tools.run("msginit", "--no-translator", "-l", language, "-i", "-", "-o", "-", content=template)
    assert plurals.parse(parsed_as_mo(made.stdout)[b""].decode()) == plurals.parse(plurals.usual_formula(language))


def test_a_catalogue_in_another_script_is_not_read(pairs, tmp_path):
    content = header("sr_RS@latin") + 'msgid "Dog" msgstr "Pas"'
    assert pairs(content, target_lang="sr-Latn") == [("Dog", "Pas")]
    assert pairs(content, source_lang="sr@latin", target_lang="en") == [("Pas", "Dog")]
    assert read_languages(CorpusSpec.parse(str(tmp_path / "a.po"))) == ("", "sr-Latn-RS")
    for options in ({"target_lang": "sr"}, {"target_lang": "sr-Cyrl"}, {"source_lang": "sr"}):
        with pytest.raises(UserError, match=r"_lang='sr-Latn-RS'\."):
            pairs(content, **options)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no named pipes in its file system.")
def test_a_named_pipe_is_opened_once_for_its_language_and_its_pairs(tmp_path):
    os.mkfifo(pipe := tmp_path / "a.po")
    content, results = header("cs", "ISO-8859-2") + 'msgid "Open" msgstr "Otevřít"', []

    def read():
        results.append(read_languages(CorpusSpec.parse(str(pipe))))
        results.extend(example.target for example in read_pairs(CorpusSpec.parse(str(pipe))))

    (reader := threading.Thread(target=read, daemon=True)).start()
    pipe.write_bytes(content.encode("iso8859-2"))
    reader.join(60)
    assert results == [("", "cs"), "Otevřít"]
