"""A CORPUS that is a folder or a glob, and the formats that memories come in."""

import polib
import pytest

from nmt_jax.corpora import CorpusSpec, ReadOptions, read_languages, read_pairs
from nmt_jax.errors import UserError
from nmt_jax.preparation import corpus_files
from tests import helpers


def read(corpus, source_lang="", target_lang=""):
    examples = read_pairs(CorpusSpec.parse(str(corpus), ReadOptions(source_lang, target_lang)))
    return [(example.source, example.target) for example in examples if not example.drop_reason]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def catalogue(language, translation):
    return f'msgid ""\nmsgstr "Language: {language}\\n"\n\nmsgid "Yes"\nmsgstr "{translation}"\n'


def test_a_folder_gives_every_corpus_in_it_for_the_languages(tmp_path, caplog):
    files = {"a/de.po": catalogue("de", "Ja"), "a/fr.po": catalogue("fr", "Oui"), "a/app.pot": catalogue("", "")}
    files |= {"it/LC_MESSAGES/x.po": catalogue("", "Si"), "b.tsv": "Cat\tKatze\n", ".git/c.tsv": "Old\tAlt\n"}
    write(
        tmp_path, files | {"news.en": "Dog\n", "news.de": "Hund\n", "LICENSE.txt": "Free to use.\n", "x.en": "Lone\n"}
    )
    with caplog.at_level("INFO"):
        assert read(tmp_path, "en", "de") == [("Yes", "Ja"), ("Cat", "Katze"), ("Dog", "Hund")]
    assert "left out 3 file(s) of no corpus format" in caplog.text
    assert "left out 2 file(s) for other languages" in caplog.text
    assert read(tmp_path / "**" / "f*.po") == [("Yes", "Oui")]
    assert read_languages(CorpusSpec.parse(f"{tmp_path}/a/d*")) == ("", "de")
    assert corpus_files([f"{tmp_path}/a/*.po"]) == [tmp_path / "a" / "de.po", tmp_path / "a" / "fr.po"]
    with pytest.raises(UserError, match="files for both de and fr"):
        read(tmp_path / "a")
    with pytest.raises(UserError, match="no file for en and ja"):
        read(tmp_path / "a", "en", "ja")
    with pytest.raises(UserError, match="no file of a corpus format"):
        read(tmp_path / "*.tmx")


@pytest.mark.parametrize(
    ("direction", "expected"),
    [
        ("en:es", [("Yes", "Sí")]),  # Neither is the British catalogue read backwards, nor forwards.
        ("es:en", [("Sí", "Yes")]),
        ("en:en-GB", [("Yes", "Aye")]),
        ("en:pt-BR", [("Yes", "Sim BR")]),
        ("en:nn", [("Yes", "Jau")]),
        ("en:de", [("Yes", "Ja"), ("Yes", "Jo")]),
    ],
)
def test_a_folder_of_all_locales_gives_the_catalogues_of_the_direction(tmp_path, direction, expected):
    words = {"en_GB": "Aye", "es": "Sí", "pt": "Sim", "pt_BR": "Sim BR", "nb": "Ja", "nn": "Jau", "de_CH": "Jo"}
    write(tmp_path, {f"{code}.po": catalogue(code, word) for code, word in words.items()})
    write(tmp_path, {"z.po": catalogue("de", "Ja")})
    assert read(f"{direction}:{tmp_path}") == expected


def test_catalogues_for_both_languages_are_refused_unless_one_is_english(tmp_path):
    write(tmp_path, {"de.po": catalogue("de", "Ja"), "fr.po": catalogue("fr", "Oui")})
    with pytest.raises(UserError, match="catalogues for both de and fr"):
        read(tmp_path, "de", "fr")


@pytest.mark.parametrize("name", ["{}.po", "app.{}.po", "{}/app.po", "en-{}.tsv"])
def test_a_file_that_states_no_language_goes_by_its_name(tmp_path, name):
    content = "Yes\t{}\n".format if name.endswith(".tsv") else lambda word: catalogue("", word)
    write(tmp_path, {name.format("cs"): content("Ano"), name.format("de"): content("Ja")})
    assert read(tmp_path, "en", "de") == [("Yes", "Ja")]


def test_a_glob_for_each_side_pairs_the_files_by_name(tmp_path):
    write(tmp_path, {"a.en": "One\n", "b.en": "Two\n", "a.de": "Eins\n", "b.de": "Zwei\n", "[x].tsv": "Cat\tKatze\n"})
    assert read(f"{tmp_path}/*.en,{tmp_path}/*.de") == [("One", "Eins"), ("Two", "Zwei")]
    assert read(tmp_path / "[x].tsv") == [("Cat", "Katze")]
    (tmp_path / "b.de").rename(tmp_path / "c.de")
    with pytest.raises(UserError, match="do not pair up"):
        read(f"{tmp_path}/*.en,{tmp_path}/*.de")


def test_a_compiled_catalogue_has_the_pairs_of_its_source(tmp_path):
    source = helpers.shared("formats/django-admin.ru.po")
    polib.pofile(str(source)).save_as_mofile(str(compiled := tmp_path / "ru.mo"))
    assert sorted(read(compiled)) == sorted(read(source))


def test_a_compiled_catalogue_has_contexts_and_is_refused_if_cut(tmp_path):
    text = catalogue("de", "Ja") + '\nmsgctxt "month"\nmsgid "May"\nmsgstr "Mai"\n'
    polib.pofile(text).save_as_mofile(str(file := tmp_path / "de.mo"))
    assert [example.context for example in read_pairs(CorpusSpec.parse(str(file)))] == ["", "month"]
    file.write_bytes(file.read_bytes()[:-5])
    with pytest.raises(UserError, match="damaged or cut short"):
        read(file)


@pytest.mark.parametrize(
    "names", [("martif", "termEntry", "langSet", "tig"), ("tbx", "conceptEntry", "langSec", "termSec")]
)
def test_a_term_base_gives_each_source_term_the_preferred_target(tmp_path, names):
    root, concept, section, group = names

    def entry(**terms):
        note = '<termNote type="administrativeStatus">{}Term-admn-sts</termNote>'.format
        groups = {
            code: "".join(f"<{group}><term>{t}</term>{note(s)}</{group}>" for t, s in each)
            for code, each in terms.items()
        }
        return (
            f"<{concept}>"
            + "".join(f'<{section} xml:lang="{c}">{g}</{section}>' for c, g in groups.items())
            + f"</{concept}>"
        )

    entries = [
        entry(
            en=[("folder", "preferred"), ("directory", "deprecated")],
            de=[("Mappe", "admitted"), ("Ordner", "preferred")],
        ),
        entry(en=[("master", "admitted")], de=[("Meister", "deprecated")]),
        entry(en=[("file", "admitted")]),
    ]
    (file := tmp_path / "terms.tbx").write_text(
        f'<{root} xml:lang="en"><text><body>{"".join(entries)}</body></text></{root}>'
    )
    assert read(file) == [("folder", "Ordner"), ("directory", "Ordner")]
    assert read(file, "de-DE", "en") == [("Mappe", "folder"), ("Ordner", "folder"), ("Meister", "master")]


def test_an_english_catalogue_among_others_is_not_read_backwards_for_a_missing_language(tmp_path):
    write(tmp_path, {"en_GB.po": catalogue("en_GB", "Aye"), "de.po": catalogue("de", "Ja")})
    with pytest.raises(UserError, match="no file for en and fr"):
        read(tmp_path, "en", "fr")


def test_a_table_for_other_languages_is_left_out_of_a_folder(tmp_path):
    write(tmp_path, {"a.tsv": "en\tcs\nYes\tAno\n", "b.tsv": "en\tde\nYes\tJa\n"})
    assert read(tmp_path, "en", "de") == read(tmp_path / "b.tsv", "en", "de")
