import dataclasses

import pytest

from nmt_jax.text import profile as profiles
from nmt_jax.text.rare_characters import RareCharacterFinder

ENGLISH = "The quick brown fox jumps over the lazy dog for $30."


def find(text, source, target, languages, **changes):
    """Returns the unseen and the doubtful spans of `text`, for a corpus of one pair and a few odd lines."""
    profile = profiles.measure([source] * 60 + ["5 € я"], [target] * 61, is_all_text=True)
    finder = RareCharacterFinder(dataclasses.replace(profile, **changes), lambda _: True, *languages)
    return [[span.text for span in spans] for spans in finder.find(text)]


@pytest.mark.parametrize(
    ("text", "unseen", "doubtful"),
    [
        ("The dog, for $30: “why?” - No!", [], []),
        ("For £30, 12.50 €, or 35°C.", ["£30", "35°C"], ["12.50 €"]),
        ("The привет мир and 東京タワー — a jalapeño.", ["привет мир", "東京タワー", "—", "jalapeño"], []),
        ("The file(s) (so)", ["(s)", "(", ")"], []),
    ],
)
def test_rare_characters_take_their_word_or_amount_with_them(text, unseen, doubtful):
    assert find(text, ENGLISH, ENGLISH, ("en", "es")) == [unseen, doubtful]


def test_a_foreign_word_that_the_model_can_read_is_kept_only_if_the_corpus_copies_such_words():
    for copied, doubtful in {0: [], 20: ["яя"]}.items():
        counts = profiles.CopyCounts(copied, 20)
        assert find("The яя", ENGLISH, ENGLISH, ("en", "es"), foreign_words=counts) == [[], doubtful]


@pytest.mark.parametrize(
    ("language", "seen", "text"),
    [
        ("zh", "我看到了狗。", "他喜欢猫，「对」吗？"),
        ("ja", "犬を見た。", "タワーが好き、です。"),
        ("ru", "Я вижу собаку.", "Съешь ещё «булок»!"),
        ("th", "ฉันชอบแมว", "เขาไปโรงเรียน"),
        ("fa", "من سگ را دیدم.", "می‌خواهم، چرا؟"),
    ],
)
def test_unseen_letters_of_the_sources_own_script_are_not_copied_into_another(language, seen, text):
    assert find(text, seen, ENGLISH, (language, "en")) == [[], []]


def test_with_no_profile_the_vocabulary_tells():
    spans = RareCharacterFinder(None, lambda character: character not in "東₪", "en", "de").find("£5 (so) — 東 я ₪7")
    assert [[span.text for span in group] for group in spans] == [["東", "₪7"], ["£5"]]
