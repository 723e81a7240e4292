"""What every kind of vocabulary promises. A new kind fails here until `_BUILDERS` says how to make one."""

import functools

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from nmt_jax.records import SIDES, TARGET, Direction
from nmt_jax.vocab import load_vocabulary
from nmt_jax.vocab.base import KINDS
from nmt_jax.vocab.factored import FactoredVocabulary
from nmt_jax.vocab.imported import ImportedVocabulary
from nmt_jax.vocab.labels import LabelVocabulary
from nmt_jax.vocab.separate import SeparateVocabularies
from nmt_jax.vocab.subwords import train_characters, train_subwords
from nmt_jax.vocab.words import train_words
from tests import helpers
from tests.vocab.prompted_vocabularies import prompted_vocabulary

TEXTS = [text for pair in helpers.pairs(200, seed=1) for text in pair]
CORPUS = [*TEXTS, "a </s> b ▁ c <unk>\ufdd0\0\t"] * 2


@functools.cache
def subwords():
    return train_subwords(CORPUS, 400)


def imported():
    spec = subwords().tokenizer_spec()
    return ImportedVocabulary(
        (spec.source_model,), tuple(spec.tokens), (0, 1), bos=0, eos=1, unknown=2, suppressed=(2,)
    )


_BUILDERS = {
    "sentencepiece": subwords,
    "words": lambda: train_words(TEXTS, 400),
    "sides": lambda: SeparateVocabularies(train_subwords(CORPUS, 300), subwords()),
    "multilingual": lambda: subwords().with_languages(Direction("en", "de"), Direction("en", "fr")),
    "factored": lambda: FactoredVocabulary(subwords(), {"source_factor1": ["noun", "verb"]}),
    "labels": lambda: LabelVocabulary(subwords(), sorted(set(TEXTS)), per_word=False, pairs=False),
    "imported": imported,
    "prompted": prompted_vocabulary,
}
_LOSSLESS_BUILDERS = {
    "bpe": subwords,
    "unigram": lambda: train_subwords(CORPUS, 400, "unigram"),
    "character": lambda: train_characters(CORPUS, 400),
    "byte": lambda: train_characters([], 400),
    "sides": _BUILDERS["sides"],
}


def reload(vocab):
    return load_vocabulary(vocab.kind, vocab.to_bytes())


@pytest.fixture(scope="module", params=KINDS)
def vocab(request):
    vocab = _BUILDERS[request.param]().for_direction(Direction("en", "de"))
    assert vocab.kind == request.param
    return vocab


@pytest.fixture(scope="module", params=_LOSSLESS_BUILDERS)
def lossless_vocab(request):
    vocab = _LOSSLESS_BUILDERS[request.param]()
    assert vocab.lossless
    return reload(vocab)


@pytest.mark.parametrize("side", SIDES)
def test_the_training_text_round_trips_and_ends_in_eos(vocab, side):
    for text, ids in zip(TEXTS, vocab.encode(TEXTS, side), strict=True):
        is_prompt = side != TARGET and vocab.special.shared_prefix
        assert is_prompt or ids.index(vocab.special.eos) == len(ids) - 1
        assert vocab.decode(ids, side) == text


def test_a_stored_vocabulary_is_the_same(vocab):
    loaded = reload(vocab)
    assert (loaded.to_bytes(), loaded.special) == (vocab.to_bytes(), vocab.special)
    assert all(loaded.encode(TEXTS, side) == vocab.encode(TEXTS, side) for side in SIDES)


def test_the_tokenizer_spec_lists_every_id(vocab):
    spec = vocab.tokenizer_spec()
    assert (len(spec.tokens), len(spec.source_tokens)) == (vocab.size, vocab.source_size)
    if not vocab.special.shared_prefix:
        assert vocab.encode([""]) == [[*spec.source_prefix, vocab.special.eos]]
    first, second = vocab.encode(["cat", "dog"])
    assert first[: len(spec.source_prefix)] == list(spec.source_prefix)
    assert first[-spec.source_ending :] == second[-spec.source_ending :]


def test_extending_keeps_the_ids_of_known_text(vocab):
    extended, _ = vocab.extend(lambda: [(TARGET, ["ɓaŋ ɗo"])])
    assert extended.encode(TEXTS) == vocab.encode(TEXTS)


def assert_no_line_end_is_allowed(vocab):
    allowed = set(range(vocab.size)) - set(vocab.special.suppressed)
    assert not set("\r\n⁇") & {character for token_id in allowed for character in vocab.decode([token_id])}


def test_search_can_never_write_a_line_end(vocab):
    assert_no_line_end_is_allowed(vocab)


def test_search_can_never_write_a_line_end_in_bytes(lossless_vocab):
    assert_no_line_end_is_allowed(lossless_vocab)


@given(st.text() | st.text(" \t▁\ufdd0\ufdd1\ufdd2a<>/s"))
@example("type </s> or <unk> <pad> <0x0A> here")
@example("5 m² and ½ cup… ɓaŋ ɗo")
@example("  two  spaces\u00a0and ▁ a mark ")
def test_what_we_train_round_trips_any_text(lossless_vocab, text):
    for side in SIDES:
        (ids,) = lossless_vocab.encode([text], side)
        assert ids.index(lossless_vocab.special.eos) == len(ids) - 1
        assert lossless_vocab.decode(ids, side) == text


@pytest.mark.parametrize("texts", [TEXTS[:20], ["a"], ["".join(map(chr, range(0x4E00, 0x5200)))], ["x" * 100_000]])
@pytest.mark.parametrize("size", [1, 32000])
@pytest.mark.parametrize("algorithm", ["bpe", "unigram", "character"])
def test_any_size_works_on_any_corpus(texts, size, algorithm):
    vocab = train_characters(texts, size) if algorithm == "character" else train_subwords(texts, size, algorithm)
    assert [vocab.decode(ids) for ids in vocab.encode(texts)] == texts
