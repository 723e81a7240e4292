"""An imported vocabulary counts what it loses, and can be extended until it loses no character."""

import unicodedata

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from nmt_jax.checkpoints import pretrained
from nmt_jax.records import SIDES, Direction
from nmt_jax.vocab import load_vocabulary
from nmt_jax.vocab.imported import Alphabet
from nmt_jax.vocab.language_tokens import LanguageTokens

LETTERS = st.text(st.characters(categories=["L", "N", "P"], max_codepoint=0x2FFF) | st.sampled_from("the cat"))


@pytest.fixture(scope="module")
def vocab(nllb):
    return pretrained.load(f"hf:{nllb}").vocab.with_languages(Direction("en", "es"))


@given(LETTERS)
@example("type </s> or <unk> eng_Latn ɓaŋ ɗo")
def test_after_extension_every_character_comes_back(vocab, text):
    text = " ".join(unicodedata.normalize("NFKC", text).split())
    extended, coverage = vocab.extend(lambda: [(side, [text]) for side in SIDES])
    extended = load_vocabulary(extended.kind, extended.to_bytes())
    for side in SIDES:
        (before,), (after,) = vocab.encode([text], side), extended.encode([text], side)
        assert coverage["before"][side]["unknown"] == before.count(vocab.special.unknown)
        assert coverage["after"][side]["unknown"] == after.count(vocab.special.unknown) == 0
        assert not set(after[1:-1]) & set(extended.control_ids)
        assert extended.decode(after, side) == text
    assert extended.encode(["The cat sees the dog."]) == vocab.encode(["The cat sees the dog."])


def test_lines_that_normalisation_changes_are_counted(vocab):
    _, coverage = vocab.extend(lambda: [(side, ["5 m²", "the  cat ", "wait…"]) for side in SIDES])
    assert [coverage["after"][side]["normalised_lines"] for side in SIDES] == [2, 0]


@pytest.mark.parametrize("text", ["kʷaⁿ ŉ 5 m²…", "می\u200cخواهم", "น้ำ", "好，好！", "oui\u202f!\xa0x", "\u0958 ά"])
def test_the_target_keeps_characters_that_the_publisher_would_normalise(vocab, text):
    extended, _ = vocab.extend(lambda: [("target", [text])])
    extended = load_vocabulary(extended.kind, extended.to_bytes())
    assert extended.decode(extended.encode([text], "target")[0]) == text
    assert extended.encode(["cat…"]) == vocab.encode(["cat…"])


def test_a_new_language_starts_from_its_relatives_or_from_the_one_named(vocab):
    def new_token(tag, related=""):
        extended = vocab.with_languages(Direction("en", tag), related=related)
        assert extended.special.forced_prefix == (vocab.size,)
        return extended.tokens[-1], [vocab.tokens[index] for index in extended.added_token_origins[0]]

    assert new_token("apd") == ("apd_Arab", ["arb_Arab"])
    assert new_token("gl") == ("glg_Latn", ["eng_Latn", "por_Latn", "spa_Latn"])
    assert new_token("gl", "pt") == ("glg_Latn", ["por_Latn"])


def test_a_new_character_is_like_its_plain_letter_or_its_script():
    alphabet = Alphabet([*"beNжд.7", "the"])
    expected = {"ɓ": "b", "ɛ": "e", "é": "e", "B": "b", "Ñ": "N", "ю": "жд", "¿": ".", "٣": "7", "😀": ""}
    assert {character: "".join(alphabet.similar(character)) for character in expected} == expected


def test_a_new_letter_starts_as_the_unknown_token_and_leans_towards_its_like(vocab):
    extended, coverage = vocab.extend(lambda: [("target", ["ɓe {"])])
    mixture, symbols = (extended.added_token_mixtures()[coverage["added"].index(token)] for token in "ɓ{")
    assert symbols[vocab.unknown] <= 0.5
    assert mixture.pop(vocab.unknown) == 1
    assert {vocab.tokens[token_id].lstrip("▁")[0] for token_id, weight in mixture.items() if weight > 0} == {"b"}
    assert sum(mixture.values()) == pytest.approx(0)


def test_the_capital_of_each_letter_of_the_target_is_added_though_the_text_lacks_it(vocab):
    extended, coverage = vocab.extend(lambda: [("source", ["ɗ"]), ("target", ["ɓ ა"])])
    assert set(coverage["added"]) == {"ɗ", "ɓ", "Ɓ", "ა"}  # Georgian has capitals, but begins no word with one.
    assert extended.decode(extended.encode(["Ɓe"], "target")[0]) == "Ɓe"


def test_any_token_that_decoding_drops_is_a_gap_but_for_the_target_s_language(vocab):
    ids = vocab.encode(["the cat"], "target")[0][:-1]
    assert not vocab.has_gap(ids)
    for token in ("<unk>", "eng_Latn", "<s>"):
        with_gap = [*ids[:2], vocab.tokens.index(token), *ids[2:]]
        assert vocab.decode(with_gap) == "the cat"
        assert vocab.has_gap(with_gap)


def test_a_stored_prefix_gives_way_to_another_target(caplog):
    scheme, stored = LanguageTokens(instruction="translate {} to {}:"), Direction("en", "de", "in German:")
    assert scheme.prefix(scheme.override_direction(stored, Direction("en", "deu_Latn"))) == "in German:"
    assert scheme.prefix(scheme.override_direction(stored, Direction("", "fr"))) == "translate English to French:"
    assert scheme.prefix(scheme.override_direction(Direction(prefix="say:"), Direction("", "fr"))) == "say:"
    assert "keeps its prefix 'say:'" in caplog.text
