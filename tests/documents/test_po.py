"""Whatever is filled, `msgfmt -c` accepts, and plural forms are filled by `Plural-Forms`."""

import random
import re

import polib
import pytest

from nmt_jax.corpora import plurals
from nmt_jax.documents.po import format_strings
from nmt_jax.documents.po.document import PoDocument
from nmt_jax.errors import UserError
from nmt_jax.inference.request import Translation
from nmt_jax.text import languages
from tests import gettext_tools, helpers

TEMPLATE = r"""# SOME DESCRIPTIVE TITLE.
#, fuzzy
msgid ""
msgstr ""
"Project-Id-Version: PACKAGE VERSION\n"
"Language: \n"
"Content-Type: text/plain; charset=CHARSET\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\n"

msgid "Open"
msgstr ""

#, c-format
msgid "%d file"
msgid_plural "%d files"
msgstr[0] ""
msgstr[1] ""
"""


def header(charset="UTF-8", plural_forms="nplurals=2; plural=n != 1;"):
    return f'msgid ""\nmsgstr "Content-Type: text/plain; charset={charset}\\nPlural-Forms: {plural_forms}\\n"\n\n'


def fill_with_issues(content, translate, language="cs"):
    document = PoDocument("a.po", content.encode() if isinstance(content, str) else content)
    return document.fill([Translation(translate(segment.text), 0.0) for segment in document.segments], language)


def fill(content, translate="ž {}".format, language="cs"):
    return fill_with_issues(content, translate, language).content


def entries(content):
    return polib.pofile(content.decode())


@pytest.mark.parametrize("language", ["de", "ru", "ja", "pt_BR", "sr@latin"])
def test_a_catalogue_from_msginit_compiles_once_filled(language):
    arguments = "--no-translator", "-l", language, "-i", "-", "-o", "-"
    content = gettext_tools.run("msginit", *arguments, content=TEMPLATE.encode()).stdout
    gettext_tools.assert_compiles(filled := fill(content))
    assert (entries(filled)[0].msgstr, entries(filled).metadata["Language"]) == ("ž Open", language)


@pytest.mark.parametrize(
    ("language", "locale", "forms"),
    [
        ("deu_Latn", "de", ["file", "files"]),
        ("zh-Hant", "zh_TW", ["files"]),
        ("sr-Latn", "sr@latin", ["file", "files", "files"]),
        ("arb_Arab", "ar", ["files", "file", "files", "files", "files", "files"]),
        ("nob_Latn", "nb", ["file", "files"]),
        ("", "", ["file", "files"]),
    ],
)
def test_a_template_gets_the_header_and_the_forms_of_the_models_language(language, locale, forms, caplog):
    filled = fill(TEMPLATE, language=language)
    assert entries(filled).metadata["Language"] == locale
    assert list(entries(filled)[1].msgstr_plural.values()) == [f"ž %d {form}" for form in forms]
    assert ("are not known" in caplog.text) == (not language)
    assert not PoDocument("a.po", filled).segments
    gettext_tools.assert_compiles(filled)


@pytest.mark.parametrize("code", ["de-AT", "zh-Hans", "zh-Hant-CN", "uz-Cyrl", "pa-Arab", "sr-Latn-RS", "kas_Deva"])
def test_the_locale_in_a_header_means_the_language_that_was_written(code):
    assert languages.same(languages.as_locale(code), code)


@pytest.mark.parametrize(
    "content",
    [
        '# A note\nmsgid "a"\nmsgid_plural "b"\nmsgstr[0] ""',
        'msgid ""\nmsgstr ""\n\nmsgid "a"\nmsgstr ""\n',
        'msgid ""\nmsgstr "Language: cs"\nmsgid "a" msgid_plural "b" msgstr[0] "" msgstr[1] "" msgid "c" msgstr ""',
        header("ASCII") + '#, c-format\n#, no-wrap\n#| msgid "b"\nmsgid "a"\nmsgstr ""\n',
        header("ISO-8859-1") + '#| msgctxt "c"\n#| msgid "b"\nmsgid "a"\nmsgstr ""\n',
        header(plural_forms="nplurals=1; plural=0;") + 'msgid "a"\nmsgid_plural "b"\nmsgstr[0] ""\nmsgstr[1] ""\n',
    ],
    ids=["no header", "empty header", "one line", "flags", "previous", "too many forms"],
)
def test_an_unusual_catalogue_compiles_once_filled_and_all_of_it_is_fuzzy(content):
    gettext_tools.assert_compiles(filled := fill(content))
    assert "ž".encode() in filled
    assert not PoDocument("a.po", filled).segments
    assert set(gettext_tools.compiled(filled)) <= {b""}


def test_each_domain_is_filled_by_its_own_header(tmp_path, monkeypatch):
    message = 'msgid "a"\nmsgid_plural "b"\nmsgstr[0] ""\nmsgstr[1] ""\n'
    filled = fill(f'{header("ASCII")}{message}domain "other"\n{header("ASCII", "nplurals=1; plural=0;")}{message}')
    assert re.findall("ž (.)", filled.decode()) == ["a", "b", "b"]
    monkeypatch.chdir(tmp_path)  # msgfmt writes a file for each domain.
    assert gettext_tools.run("msgfmt", "--check", "--use-fuzzy", "-", content=filled).returncode == 0


def test_a_charset_stays_if_it_can_hold_the_translations():
    content = header("ISO-8859-2") + '# Čeněk\nmsgid "a"\nmsgstr ""\n'
    expected = content.replace('msgid "a"\nmsgstr ""', '#, fuzzy\nmsgid "a"\nmsgstr "ž a"')
    assert fill(content.encode("iso8859-2")) == expected.encode("iso8859-2")
    converted = fill(content.encode("iso8859-2"), "€ {}".format)
    assert (entries(converted)[0].tcomment, entries(converted)[0].msgstr) == ("Čeněk", "€ a")
    assert b"charset=UTF-8" in converted
    assert b"charset=ASCII" in fill(header("ASCII") + 'msgid "a"\nmsgstr ""\n', str.upper)
    with pytest.raises(UserError, match="msgconv"):
        fill(header("ISO-8859-2") + 'msgid "\\370"\nmsgstr ""\n', "€ {}".format)


def test_a_catalogue_with_nothing_to_fill_is_unchanged():
    content = b'# Andr\xe9\r\nmsgid "a" msgstr "b"\r\n#~ msgid "c"\r\n#~ msgstr ""'
    assert fill(content) == content


@pytest.mark.parametrize(
    ("plural_forms", "flag", "singular", "plural", "expected"),
    [
        ("nplurals=2; plural=n == 1;", "c", "%d file", "%d files", "PS"),
        ("nplurals=2; plural=n != 1;", "c", "One file", "%d files", "SP"),
        ("nplurals=2; plural=n > 1;", "c", "%d file", "%d files", "SP"),
        ("nplurals=2; plural=n > 1;", "c", "One file", "%d files", "PP"),  # Form 0 also serves for no files.
        (plurals.usual_formula("ru"), "c", "One file", "%d files", "PPP"),  # And here for 21.
        (plurals.usual_formula("ru"), "c", "%d file", "%d files", "SPP"),
        ("nplurals=2; plural=n != 1;", "c", "One file in %s", "%d files in %s", "PP"),
        ("nplurals=2; plural=n != 1;", "c", "One file in %2$s", "%1$d files in %2$s", "PP"),
        ("nplurals=2; plural=n != 1;", "python", "One file", "%d files", "PP"),
        ("nplurals=2; plural=n != 1;", "python", "One file in %(dir)s", "%(n)d files in %(dir)s", "SP"),
        ("nplurals=2; plural=n != 1;", "python-brace", "One file in {dir}", "{n} files in {dir}", "SP"),
    ],
)
def test_each_form_gets_a_source_that_is_right_for_its_counts(plural_forms, flag, singular, plural, expected):
    message = f'#, {flag}-format\nmsgid "{singular}"\nmsgid_plural "{plural}"\nmsgstr[0] ""\nmsgstr[1] ""\n'
    filled = fill(header(plural_forms=plural_forms) + message)
    sources = {"S": singular, "P": plural}
    assert list(entries(filled)[0].msgstr_plural.values()) == [f"ž {sources[letter]}" for letter in expected]
    gettext_tools.assert_compiles(filled)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (header(plural_forms="nplurals=2; plural=n +;") + 'msgid "a"\nmsgid_plural "b"\nmsgstr[0] ""', "Plural-Forms"),
        ('msgid "a"\nmsgstr ""\nmsgid "a"\nmsgstr ""', "line 3: the same message is on line 1"),
    ],
)
def test_what_could_never_compile_is_refused(content, message):
    with pytest.raises(UserError, match=message):
        fill(content)


@pytest.mark.parametrize(
    ("flag", "source", "translation", "expected"),
    [
        ("c-format", "%d percent off", "%d % Rabatt, 5%s", "%d %% Rabatt, 5%%s"),
        ("c-format", "%d%% of %s", "%d%% von %s", "%d%% von %s"),
        ("no-c-format", "5 percent", "5 % s", "5 % s"),
        ("python-brace-format", "Hi {name}", "{Hallo} {name}", "{{Hallo}} {name}"),
        ("java-format", "The {0}", "L'{0} d''or", "L''{0} d''or"),
        ("c-format", "%s has %d", "%d hat %s", None),
        ("c-format", "%1$s has %2$d", "%2$d hat %1$s", "%2$d hat %1$s"),
        ("", "\nHello\n\n", "Hallo", "\nHallo\n\n"),
        ("", "Hello", "\nHal\0lo\n", "Hallo"),
    ],
)
def test_a_translation_is_made_fit_for_its_format(flag, source, translation, expected):
    assert format_strings.conform(source, translation, [flag]) == expected


DIRECTIVES = {
    "c": ["%s", "%5.2f", "%lu", "%%", "%-*d", "%<PRIu64>"],
    "possible-c": ["%s", "%d"],
    "python": ["%(a)s", "%(b).1f", "%%"],
    "python-brace": ["{a}", "{b:>5}", "{0}", "{{"],
    "java": ["{0}", "{1,number}", "''"],
    "csharp": ["{0}", "{1,5:N}", "}}"],
    "javascript": ["%s", "%d"],
    "php": ["%1$s", "%2$d"],
    "qt": ["%1", "%L2"],
    "sh": ["$name", "${other}"],
    "lisp": ["~A", "~5D", "~%"],
}


def test_whatever_a_model_writes_the_catalogue_compiles():
    rng, content = random.Random(0), header()
    for number in range(600):
        flag = rng.choice(list(DIRECTIVES))
        words = [f"w{number}", *rng.sample(DIRECTIVES[flag], 2)]
        before, after = rng.choices(["", "\\n"], k=2)
        content += f'#, {flag}-format\nmsgid "{before}{" ".join(words)}{after}"\nmsgstr ""\n\n'

    def translate(source):
        words = source.split()
        if rng.random() < 0.2:
            words = rng.sample(words, rng.randrange(1, 4))
        for stray in rng.sample([*"%{}'$~\\\"\n\r\t\0\4\x1b", "%s", "{x}", "100%", "%3"], 2):
            words.insert(rng.randrange(len(words) + 1), stray)
        return " ".join(words)

    filled, issues, skipped = fill_with_issues(content, translate)
    gettext_tools.assert_compiles(filled)
    left_empty = len(PoDocument("a.po", filled).segments)
    assert 0 < left_empty < 150
    assert len(issues) == len(skipped) == left_empty


@pytest.mark.parametrize("name", ["django.de.po", "django-admin.ru.po"])
def test_a_real_catalogue_compiles_once_emptied_and_filled(name):
    catalogue = polib.pofile(str(helpers.shared(f"formats/{name}")))
    for entry in catalogue:
        entry.msgstr, entry.msgstr_plural = "", dict.fromkeys(entry.msgstr_plural, "")
    filled = fill(str(catalogue), "100 % {}".format)
    assert len(entries(filled).fuzzy_entries()) == len(catalogue)
    gettext_tools.assert_compiles(filled)
