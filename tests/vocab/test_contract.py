"""Encoding then decoding gives the same text."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from nmt_jax.vocab import KINDS
from nmt_jax.vocab.pieces import single_characters, train_pieces
from nmt_jax.vocab.sides import SeparateVocabularies
from tests import helpers

TEXTS = [text for pair in helpers.pairs(200, seed=1) for text in pair]


MAKERS = {
    "bpe": train_pieces,
    "unigram": lambda texts, size: train_pieces(texts, size, "unigram"),
    "character": single_characters,
    "byte": lambda texts, size: single_characters([], size),
    "sides": lambda texts, size: SeparateVocabularies(train_pieces(texts, size), train_pieces(texts, size)),
}


@pytest.fixture(scope="module", params=MAKERS)
def vocab(request):
    trained = MAKERS[request.param]([*TEXTS, "a </s> b ▁ c <unk>\ufdd0\0\t"] * 2, 400)
    assert trained.lossless
    return KINDS[trained.kind](trained.to_bytes())


@given(st.text() | st.text(" \t▁\ufdd0\ufdd1\ufdd2a<>/s"))
@example("type </s> or <unk> <pad> <0x0A> here")
@example("5 m² and ½ cup… ɓaŋ ɗo")
@example("  two  spaces\u00a0and ▁ a mark ")
def test_round_trip(vocab, text):
    (ids,) = vocab.encode([text])
    assert ids.index(vocab.special.eos) == len(ids) - 1
    assert vocab.decode(ids) == text


def test_search_can_never_write_a_line_end(vocab):
    allowed = set(range(vocab.size)) - set(vocab.special.suppressed)
    assert not set("\r\n⁇") & {character for index in allowed for character in vocab.decode([index])}


@pytest.mark.parametrize("texts", [TEXTS[:20], ["a"], ["".join(map(chr, range(0x4E00, 0x5200)))], ["x" * 100_000]])
@pytest.mark.parametrize("size", [1, 32000])
@pytest.mark.parametrize("kind", ["bpe", "unigram", "character"])
def test_any_size_works_on_any_corpus(texts, size, kind):
    vocab = MAKERS[kind](texts, size)
    assert [vocab.decode(ids) for ids in vocab.encode(texts)] == texts
