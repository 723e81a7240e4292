"""The segment stage shows the model plain sentences, and the join stage puts the line together again."""

import dataclasses
import re
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nmt_jax.inference.request import Request, Term, Translation
from nmt_jax.inference.stages import join, segment
from nmt_jax.inference.terminology import Glossary
from nmt_jax.text import icu, identification, plural_categories, profile

PROFILE = profile.measure(
    ["I do not know where my brother is.", "Open the door.", "The house is very big."],
    ["No sé dónde está mi hermano.", "Abre la puerta.", "La casa es muy grande."],
    is_all_text=True,
)
FILES = "You have {n, plural, =0 {no files} one {# file} other {# files}}."


def split(line, languages="en-es", text_profile=PROFILE, glossary=None):
    source_lang, target_lang = languages.split("-")
    model = SimpleNamespace(
        config=SimpleNamespace(data=SimpleNamespace(source_lang=source_lang, target_lang=target_lang, max_length=200)),
        vocab=SimpleNamespace(encode=lambda texts: list(map(list, texts))),
        profile=text_profile,
    )
    return segment.split_prose(Request(1, line), model, glossary)


def read(line, **settings):
    return [sentence.text for sentence in split(line, **settings).sentences]


def translate(line, model=str.upper, **settings):
    """Returns the joined translation by a model that links each word to the source word of the same index."""
    segmented, results = split(line, **settings), []
    for sentence in segmented.sentences:
        words = (text := model(sentence.text)).split()
        links = tuple((min(index, len(sentence.text.split()) - 1), index) for index in range(len(words)))
        results.append([Translation(text, -1.0, (), -2.0, links, (tuple(words),))])
    (joined,) = join.join(segmented, results, align=True)
    issues = (*joined.plain_request.issues, *joined.translation.issues)
    return dataclasses.replace(joined.translation, issues=issues)


def kinds(translation):
    return [issue.kind for issue in translation.issues]


def show(message, values, language):
    """Formats a message as a program would."""
    shown = []
    for part in icu.parse(message) if isinstance(message, str) else message:
        if isinstance(part, icu.Choice):
            key = value = values[part.name]
            if part.is_plural:
                rule = plural_categories.rule_of(language, ordinal=part.kind == "selectordinal")
                key = f"={value}" if f"={value}" in dict(part.branches) else rule.category(abs(value - part.offset))
            shown.append(show(part.branch(key), values, language))
        elif isinstance(part, icu.Argument):
            shown.append(str(values[part.name] - part.offset if part.offset else values[part.name]))
        else:
            shown.append(part.text)
    return "".join(shown)


@pytest.mark.parametrize(
    "frame",
    [
        *("- @", "  * @", "• @", "•@", "🎉 @", "👩‍💻@", "1. @", "12) @", "2.3. @", "a) @", "(iv) @", "B. @", "①@"),
        *("## @", "## @ ##", "> @", ">> - [x] @", "[ ] @", "— @", "-@", "1️⃣ @", "\t@ "),
        *('"@"', "“@”", "'@'", "(@)", "[@]", "**@**", "_@_", "~~@~~", '- **"@"**', "<@>", "[@](http://a.b/c)", "«@»"),
        *("| @ | 12 | @ |", "|@|@|", "@ | @", "@\t\t@", r"@\n@\n", r"\t@\r\n- @", "@\n\n@", "@\tCtrl+O"),
        *("<p>@</p><p>@</p>", "<ul><li>@</li></ul>", "@<br>@", "@<br/> @"),
        *('"@ @"', '"@" (@)', "**@** @", "@ **@ @** @", "- @ - @", "1. @ 2. @", "@ 😀 @ 🎉"),
    ],
)
def test_line_markup_is_kept_and_never_read(frame):
    line = frame.replace("@", "It's open.")
    assert read(line) == ["It's open."] * frame.count("@")
    assert translate(line, lambda _: "Abierta.").text == frame.replace("@", "Abierta.")


@pytest.mark.parametrize(
    "line",
    [
        *(
            "-5 degrees is cold",
            "-v shows more",
            "1.5 litres are enough",
            "# of files",
            "> 5 files",
            "J. Smith is here",
        ),
        *(
            '"Yes" or "No"',
            "(a or b) and (c)",
            "**Yes** or **no**",
            "A long<br>title",
            "Say and/or do it",
            "'Tis the dogs' bowl",
            "<b>Open it</b>",
        ),
        *(r"Open C:\new\table now", r"Open dir\new.txt now", r"Use a \times b", "Run `a | b` now", "Use a|b here"),
        *("I know **it is late. We go** now", "See [this. That](http://a.b) now", "Run `a. B` now", "© 2020 The house"),
    ],
)
def test_what_only_looks_like_line_markup_stays_in_its_sentence(line):
    assert read(line) == [line]


@pytest.mark.parametrize(
    ("line", "sentences"),
    [
        *((line, []) for line in ("X", "(A)", "| 1 | m |")),
        ("<td>Dog</td><td>Cat</td>", ["Dog", "Cat"]),
        ("<g>It is late.</g><g>We go.</g>", ["<g>It is late.</g>", "<g>We go.</g>"]),
        ("It is late.&nbsp;We go.", ["It is late.&nbsp;", "We go."]),
        ("The name of the house: %s", ["The name of the house:"]),
        ("**Note:** see this", ["Note:", "see this"]),
        ("It is late.😀We go.", ["It is late.😀", "We go."]),
        ("Yes/No", ["Yes", "No"]),
        ("I don&apos;t say &quot;no&quot;", ["I don&apos;t say &quot;no&quot;"]),
    ],
)
def test_labels_cells_and_sentences_need_no_space_between_them(line, sentences):
    assert read(line) == sentences
    assert translate(line, str).text == line


def test_conventions_of_the_source_language_are_left_to_the_model():
    assert read("3. Mai ist frei.", languages="de-en") == ["3. Mai ist frei."]
    assert read("3. Datei öffnen", languages="de-en") == ["Datei öffnen"]
    assert read("3. května prší.", languages="cs-en") == ["3. května prší."]
    assert read("「雨です。」", languages="ja-en", text_profile=None) == ["「雨です。」"]


def test_the_space_between_sentences_follows_the_target():
    assert translate("Go. Stop.  Now.", lambda _: "走。", languages="en-zh").text == "走。走。  走。"
    assert translate("走。停。", lambda _: "Go.", languages="zh-en").text == "Go. Go."


@given(
    st.lists(
        st.sampled_from([*"-*_~&|#>\"'()[]{}\\\t\n.。 ", " ", "1", "n", "Door", "😀", "<b>", "{n, plural, other {"])
    )
)
@settings(max_examples=300, deadline=None, derandomize=True)
def test_the_pieces_of_any_line_are_the_line_and_its_links_are_in_range(parts):
    line = "".join(parts)
    segmented, translation = split(line), translate(line)
    if line.strip() and not segmented.message:
        assert "".join(piece.text for piece in segmented.layouts[0]) == line
    assert all(i < len(line.split()) and j < len(translation.text.split()) for i, j in translation.alignment)


def test_alignments_factors_and_scores_count_the_markup():
    translation = translate('- "Go now." | &Stop', lambda text: f"{text} x")
    assert translation.text == '- "Go now. x" | &Stop x'
    assert translation.alignment == ((0, 0), (1, 1), (2, 2), (2, 3), (3, 4), (4, 5), (4, 6))
    assert translation.factors == (("Go", "Go", "now.", "x", "x", "Stop", "x"),)
    assert (translation.score, translation.log_probability) == (-1.0, -4.0)


def test_sentences_that_are_joined_with_no_space_share_a_word():
    translation = translate("Go now. Come back", {"Go now.": "甲 乙。", "Come back": "丙 丁"}.get)
    assert translation.text == "甲 乙。丙 丁"
    assert translation.alignment == ((0, 0), (1, 1), (2, 1), (3, 2))
    assert translation.factors == (("甲", "丙", "丁"),)


def test_each_cell_has_its_accelerator():
    line = "Open the d&oor\t_Close"
    assert read(line) == ["Open the door", "Close"]
    assert translate(line).text == "&OPEN THE DOOR\t_CLOSE"


@pytest.mark.parametrize("line", ["Open the d&oor", r"Go\ndoor", "{n, plural, one {a door} other {# gates}}"])
def test_terms_are_found_in_what_the_model_reads(line):
    segmented = split(line, glossary=Glossary([("door", "puerta")]))
    for sentence in segmented.sentences:
        assert sentence.terms == ((Term("door", "puerta"),) if "door" in sentence.text else ())
    (joined,) = join.join(segmented, [[Translation("x", 0.0)]] * len(segmented.sentences), align=False)
    assert joined.plain_request.terms == (Term("door", "puerta"),)


def test_a_choice_is_translated_as_whole_sentences():
    line = f"- {FILES} Thanks, {{name}}!"
    assert read(line) == [
        *("You have no files.", "You have 1 file.", "You have {0} file.", "You have 25 files.", "You have {0} files."),
        "Thanks, {0}!",
    ]
    expected = "- {n, plural, =0 {YOU HAVE NO FILES.} one {YOU HAVE # FILE.} other {YOU HAVE # FILES.}} THANKS, {name}!"
    assert translate(line).text == expected


def test_the_target_gets_its_own_categories_each_translated_with_one_of_its_numbers():
    forms = {"1 file": "1 файл", "23 files": "23 файла", "25 files": "25 файлов", "1.5 files": "1,5 файла"}
    translation = translate(
        "{n, plural, one {# file} other {# files}}", lambda text: forms.get(text, text), languages="en-ru"
    )
    assert translation.text == "{n, plural, one {# файл} few {# файла} many {# файлов} other {# файла}}"
    assert (
        translate(FILES, str, languages="en-zh").text
        == "{n, plural, =0 {You have no files.} other {You have # files.}}"
    )
    assert "one {You have # file.}" in translate(FILES, str, languages="en-qaa").text


def test_a_count_that_the_model_spells_out_is_still_a_count():
    def model(text):
        return text.replace("1 file", "un archivo").replace("25 files", "muchos").replace("files", "archivos")

    assert (
        translate("{n, plural, one {1 cat} other {# files}}", model).text
        == "{n, plural, one {1 cat} other {# archivos}}"
    )
    assert "one {You have # archivo.}" in translate(FILES, model).text


def test_an_ordinal_gets_the_ending_of_the_target():
    line = "Your {n, selectordinal, one {#st} two {#nd} few {#rd} other {#th}} day"
    assert translate(line, str, languages="en-de").text == "{n, selectordinal, other {Your #. day}}"
    assert translate(line, lambda text: text.replace("25th", "25.ª")).text == "{n, selectordinal, other {Your #.ª day}}"


@pytest.mark.parametrize("target", ["es", "fr", "ru", "zh", "ar", "cs", "lv"])
@pytest.mark.parametrize(
    "line",
    [
        "{g, select, f {She} other {They}} saw {n, plural, =0 {nothing} one {one dog} other {# dogs}} at {name}''s.",
        "{n, plural, offset:1 =0 {Nobody} =1 {{name}} one {{name} and a friend} other {{name} and # more}} came.",
        "Cats: {n, plural, other {#}}, dogs: {m, plural, =2 {a pair} other {{m} or # in 25 '{'days'}'}}. It's '#'1!",
        "{n, plural, one {A door} other {# doors}} {n, plural, =0 {never} one {is} other {are}} open.",
        "{n, plural, offset:2 other {# more like {g, select, f {her} other {them}} a lot}}",
        "Hi. {n, plural, =1 {One. Two.} other {Many. {g, select, f {# hers.} other {}}}}\n- Bye{m, plural, other {}}",
    ],
)
def test_a_message_says_the_same_for_every_value_if_the_model_copies(line, target):
    translation = translate(line, str, languages=f"en-{target}")
    for n in (0, 1, 2, 3, 5, 11, 21, 22, 101):
        for m, g in ((2, "f"), (7, "x")):
            values = {"n": n, "m": m, "g": g, "name": "Ann"}
            assert show(translation.text, values, target) == show(line, values, "en")


def test_what_the_model_writes_cannot_break_a_message():
    translation = translate("{n, plural, other {Of {name}}}", lambda _: "} # d'{0}'")
    assert show(translation.text, {"n": 2, "name": "Ann"}, "es") == "} # d'Ann'"
    translation = translate("{n, plural, other {Of {name}}}", lambda _: "lost")
    assert (translation.text, kinds(translation)) == ("{n, plural, other {Of {name}}}", ["untranslated"])


def test_a_message_is_aligned_with_its_source():
    line = "You have {n, plural, one {# file} other {# files}} here"
    translation = translate(line)
    sources, targets = line.split(), translation.text.split()
    pairs = [[re.sub(r"[{}]", "", word).upper() for word in (sources[i], targets[j])] for i, j in translation.alignment]
    assert [source for source, _ in pairs] == [target for _, target in pairs]
    assert len(pairs) == 10
    assert len(translation.factors[0]) == len(targets)


def test_many_choices_in_a_sentence_are_translated_in_pieces():
    line = "I saw " + " and ".join(f"{{n{index}, plural, one {{# dog}} other {{# dogs}}}}" for index in range(20))
    translation = translate(line)
    assert translation.text == re.sub("I saw|and|dogs?", lambda match: match[0].upper(), line)
    assert kinds(translation) == ["split"]
    assert kinds(translate(" ".join(FILES.replace("{n,", f"{{n{index},") for index in range(20)))) == []


@pytest.mark.parametrize(
    "line", [FILES[:-2], FILES.replace("other", "many"), f"l'{FILES[9:]}", FILES * 60, FILES * 500], ids=len
)
def test_a_message_that_is_invalid_or_huge_is_copied_and_reported(line):
    translation = translate(line)
    assert (translation.text, kinds(translation)) == (line, ["untranslated"])


@pytest.mark.parametrize(
    ("languages", "text_profile", "sentence"),
    [
        ("en-es", PROFILE, "No sé dónde está mi hermano."),
        ("en-de", None, "Ich weiß nicht, wo mein Bruder ist."),
        ("en-ru", None, "Я не знаю, что сейчас делает мой брат."),
        ("en-zh", None, "我不知道我的哥哥在哪里。"),
    ],
)
def test_a_sentence_in_the_target_language_is_copied_and_reported(languages, text_profile, sentence):
    translation = translate(f"Open it.  {sentence}", languages=languages, text_profile=text_profile)
    assert (translation.text, kinds(translation)) == (f"OPEN IT.  {sentence}", ["already_translated"])


@pytest.mark.parametrize(
    ("languages", "sentence"),
    [
        ("qaa-es", "No sé dónde está mi hermano."),
        ("en-es", "La casa"),
        ("en-es", "A casa está muito longe da minha escola, mi la."),
    ],
)
def test_nothing_is_copied_unless_the_identifier_is_sure(languages, sentence):
    assert read(sentence, languages=languages) == [sentence]


@pytest.mark.parametrize("text_profile", [PROFILE, None])
@pytest.mark.parametrize("languages", ["en-es", "en-ru"])
def test_ordinary_text_does_not_load_the_identifier(monkeypatch, languages, text_profile):
    monkeypatch.setattr(identification, "is_surely_in", lambda *_, **__: pytest.fail("It was asked."))
    for line in ("The house is in La Paz.", "Café", 'My brother said "la casa es muy grande" to me.'):
        assert read(line, languages=languages, text_profile=text_profile) == [line]
