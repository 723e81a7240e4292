"""Translation memories: what is reused, what is carried over, and what only counts as close."""

import json
import random

import pytest

from nmt_jax import Request, Translator, UserError
from nmt_jax.inference.memory import TranslationMemory
from nmt_jax.records import Example
from nmt_jax.text.close_matches import CloseMatchIndex
from tests import helpers


def memory_of(*corpora, language="de"):
    def examples(rows):
        for line, (source, target, *context) in enumerate(rows, 1):
            yield Example({"source": source, "target": target}, "a.po", line, context="".join(context))

    return TranslationMemory(map(examples, corpora), language)


@pytest.mark.parametrize(
    ("source", "target", "text", "expected"),
    [
        ("Save  all", "Alles sichern", " Save all\n", " Alles sichern\n"),
        ("Café", "Kaffee", "Cafe\u0301", "Kaffee"),
        ("Page 2 of 10", "Von 10 die Seite 2", "Page 3 of 12", "Von 12 die Seite 3"),
        ("Page 2 of 10", "Von 10 die Seite 2", "Page 10 of 2", "Von 2 die Seite 10"),
        ("It costs 1,200.50", "Es kostet 1.200,50", "It costs 3,999.95", "Es kostet 3.999,95"),
        ("Copy %(a)s to %(b)s", "Nach %(b)s: %(a)s", "Copy {file} to {folder}", "Nach {folder}: {file}"),
        ("Press {0}Save{1}", "{0}Sichern{1} drücken", "Press <tag-0>Save</tag-0>", "<tag-0>Sichern</tag-0> drücken"),
        (
            "See https://a.org/en, 3 times",
            "3-mal https://a.org/de",
            "See https://a.org/en, 4 times",
            "4-mal https://a.org/de",
        ),
        ("It costs 1,200.50", "Es kostet 1.200,50", "It costs 9.95", "Es kostet 9,95"),
        ("Found 1,200 fish", "1.200 Fische", "Found 5 fish", "5 Fische"),
        ("Copy {a} to {b}", "{a} nach {b}", "Copy %s to %s", "%s nach %s"),
        # The target cannot be trusted with these.
        ("Copy %1$s to %2$s", "Nach %2$s: %1$s", "Copy %s to %s", None),
        ("Found 1,200 fish", "1.200 Fische", "Found 1 fish", None),
        ("Walk 5 miles", "8 km (5 Meilen) gehen", "Walk 6 miles", None),
        ("Opens at 12:30 PM", "Öffnet um 12:30", "Opens at 3:30 PM", None),
        ("Due 03/03/2024", "Fällig am 03.03.2024", "Due 05/06/2025", None),
        ("Get version 1.5", "Hol Version 1,5", "Get version 1.5.2", None),
        ("Wait 2 days", "Zwei Tage warten", "Wait 3 days", None),
        ("Found 2 fish", "2 Fische gefunden", "Found 1 fish", None),
        ("From 5 to 5", "Von 5 bis 5", "From 2 to 9", None),
        ("It weighs 3 kg", "Es wiegt 3 kg", "It weighs 3.5 kg", None),
        ("Copy {a} to {b}", "Nach {b}: {a}", "Copy %s to %d", None),
        ("Save", "Sichern", "save", None),
        ("Use MP3", "Nimm MP3", "Use MP4", None),
    ],
)
def test_an_exact_match_is_reused_with_the_texts_own_variables(source, target, text, expected):
    reused = memory_of([(source, target)]).reuse(text)
    assert (reused and reused.text) == expected


def test_a_number_is_carried_over_only_within_its_plural_category():
    memory = memory_of([("2 files", "2 файла")], language="ru")
    assert (memory.reuse("23 files").text, memory.reuse("5 files")) == ("23 файла", None)
    memory = memory_of([("1,002 files", "1 002 файла"), ("1.5 hours", "1,5 часа")], language="ru")
    assert [memory.reuse(text).text for text in ("2,023 files", "5.5 hours")] == ["2 023 файла", "5,5 часа"]
    assert [memory.reuse(text) for text in ("1,005 files", "5 hours")] == [None, None]


def test_the_context_decides_among_entries_with_other_numbers():
    memory = memory_of([("Open 2 doors", "2 Türen öffnen", "action"), ("Open 3 doors", "3 Türen offen", "state")])
    assert memory.reuse("Open 5 doors", "state").text == "5 Türen offen"


@pytest.mark.parametrize("pair", [("Hello %s", "Hallo"), ("Yes", "{0}Ja{1}")])
def test_a_translation_with_other_placeholders_has_an_issue(pair):
    assert [issue.kind for issue in memory_of([pair]).reuse(pair[0]).issues] == ["placeholder"]


def test_unicode_form_does_not_count_in_a_close_match():
    assert memory_of([("Le café", "Der Kaffee")]).close_matches(["Le cafe\u0301 !"])[0].similarity == 0.99


def test_the_context_decides_and_then_the_commonest_translation_of_the_first_corpus():
    first = [
        ("May", "Mai", "month"),
        ("May", "Darf", "verb"),
        ("May", "Mai", "short month"),
        ("Open", "Offen", "state"),
    ]
    memory = memory_of([*first, ("Open", "Öffnen")], [("Open", "Auf"), ("Open", "Mach auf", "door")])
    results = [memory.reuse(*query) for query in [("May", "verb"), ("May",), ("Open", "x"), ("Open", "door")]]
    assert [(result.text, [issue.kind for issue in result.issues]) for result in results] == [
        ("Darf", []),
        ("Mai", ["memory"]),
        ("Öffnen", []),
        ("Mach auf", []),
    ]


def edit_similarity(first, second):
    row = list(range(len(second) + 1))
    for i, word in enumerate(first, 1):
        previous, row = row, [i]
        for j, other in enumerate(second, 1):
            row.append(min(previous[j] + 1, row[-1] + 1, previous[j - 1] + (word != other)))
    return 1 - row[-1] / max(len(first), len(second))


def test_the_closest_match_is_that_of_an_exhaustive_search():
    rng, words = random.Random(0), [f"w{number}" for number in range(60)]
    texts = [rng.choices(words, range(60, 0, -1), k=rng.randint(1, 10)) for _ in range(400)]
    queries = [[rng.choice(words) if rng.random() < 0.25 else word for word in text] for text in texts[:60]]
    found = CloseMatchIndex([" ".join(text) for text in texts]).find(
        [", ".join(query).upper() for query in queries], 0.7
    )
    best = [max(edit_similarity(query, text) for text in texts) for query in queries]
    assert [match.similarity if match else 0 for match in found] == pytest.approx(
        [each * (each >= 0.7) for each in best]
    )
    assert 20 < sum(map(bool, found)) < 60


def test_text_with_no_spaces_is_matched_by_its_characters():
    (match, none) = memory_of([("请保存所有的文件。", "Save all files.")]).close_matches(["请保存所有的图片。", ""])
    assert (match.similarity, none) == (0.75, None)


def test_a_translator_takes_lines_and_sentences_from_its_memory_and_notes_close_ones(trained, tmp_path, cli):
    rows = ["The cat sees the dog.\tMiau 1.", "The wolf hears the old horse.\tEl lobo oye un caballo."]
    memory = helpers.write_lines(tmp_path / "approved.tsv", rows)
    lines = ["The cat sees the dog.", "The cat sees the dog. The bird finds the cat.", "The wolf hears the red horse."]
    source = helpers.write_lines(tmp_path / "a.en", lines)
    out = cli("translate", f"--model={trained}", f"--memory={memory}", f"--input={source}", "--format=jsonl").out
    whole, partly, close = map(json.loads, out.splitlines())
    assert (whole["translation"], whole["confidence"], whole["issues"], whole["match"]["line"]) == (
        "Miau 1.",
        None,
        [],
        1,
    )
    assert (partly["translation"], partly["issues"]) == ("Miau 1. El pájaro halla el gato.", [])
    assert (close["translation"], close["match"]["similarity"]) == ("El lobo oye el caballo rojo.", 0.8333)
    assert 0.5 < close["confidence"] <= 1
    assert (
        "is the input"
        in cli(
            "translate", f"--model={trained}", f"--memory={memory}", f"--input={source}", f"--output={memory}", status=2
        ).err
    )


def test_icu_messages_and_their_branches_come_from_the_memory(trained, tmp_path):
    whole = "{n, plural, one {# dog} other {# dogs}}", "{n, plural, one {un can} other {# canes}}"
    memory = helpers.write_lines(tmp_path / "a.tsv", ["%d cat\t%d minino", "%d cats\t%d mininos", "\t".join(whole)])
    translations = Translator(trained, memory=memory).translate([whole[0], "{n, plural, one {# cat} other {# cats}}"])
    assert translations == [whole[1], "{n, plural, one {# minino} other {# mininos}}"]


def test_a_request_has_a_context_and_an_empty_memory_is_refused(trained, tmp_path):
    (file := tmp_path / "es.po").write_text(
        'msgctxt "a"\nmsgid "Go"\nmsgstr "Ve"\n\nmsgctxt "b"\nmsgid "Go"\nmsgstr "Ir"\n'
    )
    results = Translator(trained, memory=file).stream([Request(1, "Go", context="b"), Request(2, "Go", context="a")])
    assert [best.text for _, (best,) in results] == ["Ir", "Ve"]
    file.write_text('#, fuzzy\nmsgid "Go"\nmsgstr "Ve"\n')
    with pytest.raises(UserError, match="no approved translation"):
        Translator(trained, memory=[file])
