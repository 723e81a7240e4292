"""Vocabularies of words, characters and bytes; vocabularies from files; word vectors."""

import json

import pytest
import sentencepiece

from nmt_jax.errors import UserError
from nmt_jax.vocab import vectors
from nmt_jax.vocab.files import read_vocabulary
from nmt_jax.vocab.separate import SeparateVocabularies
from nmt_jax.vocab.subwords import train_characters, train_subwords
from nmt_jax.vocab.words import train_words
from tests import helpers

TEXTS = [text for pair in helpers.pairs(200, seed=1) for text in pair]


def round_trip(vocab, text):
    return vocab.decode(vocab.encode([text])[0])


@pytest.mark.parametrize(
    ("size", "min_count", "expected"), [(99, 1, "a b c d"), (99, 2, "a b c <unk>"), (5, 1, "a b <unk> <unk>")]
)
def test_the_commonest_words_are_kept(size, min_count, expected):
    assert round_trip(train_words(["c a\tb a", "d b  c a"], size, min_count), "a b c d") == expected


def test_no_word_ends_a_sentence_and_losses_are_counted():
    vocab = train_words(["</s> <pad> <unk> x"], 99)
    assert round_trip(vocab, "</s> <pad> <end of text> x") == "</s> <pad> <unk> <unk> <unk> x"
    counts = vocab.extend(lambda: [("target", ["x y z", "x"])])[1]["after"]["target"]
    assert (counts["tokens"], counts["unknown"], counts["lines"]) == (4, 2, 2)


def test_a_token_is_a_byte_or_a_common_character():
    text = "äß 中"
    assert len(train_characters([], 1).encode([text])[0]) == len(text.encode()) + 1
    assert len(train_characters([text], 99).encode([text])[0]) == len(text) + 1
    for rare_left_out in (train_characters(["ää", text], 1), train_characters(["ää", text], 99, 2)):
        assert len(rare_left_out.encode([text])[0]) == 1 + 2 + 1 + 3 + 1


@pytest.mark.parametrize("options", [{"model_type": "bpe"}, {"eos_id": -1, "unk_id": 5, "unk_piece": "[UNK]"}])
def test_a_sentencepiece_model_splits_text_as_it_does_in_its_own_library(tmp_path, options):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS), model_prefix=tmp_path / "m", vocab_size=60, minloglevel=2, **options
    )
    theirs = sentencepiece.SentencePieceProcessor(str(tmp_path / "m.model"))
    ours = read_vocabulary(str(tmp_path / "m.model"), "source")
    tokens = ours.tokenizer_spec().tokens
    assert [[tokens[index] for index in ids] for ids in ours.encode(TEXTS)] == [
        [*pieces, "</s>"] for pieces in theirs.encode(TEXTS, out_type=str)
    ]
    counts = ours.extend(lambda: [("source", ["ɓ cat", "ｃat", "cat"])])[1]["after"]["source"]
    assert (counts["unknown"], counts["normalised_lines"]) == (1, 1)


def test_our_own_files_give_the_same_ids(tmp_path):
    pieces, words = train_subwords(TEXTS, 320), train_words(TEXTS, 20)
    for stored, side, expected in [
        (pieces, "source", pieces),
        (words, "source", words),
        (SeparateVocabularies(pieces, words), "target", words),
    ]:
        (tmp_path / "vocab.model").write_bytes(stored.to_bytes())
        vocab = read_vocabulary(str(tmp_path / "vocab.model"), side)
        assert (vocab.encode(TEXTS), vocab.lossless) == (expected.encode(TEXTS), expected.lossless)


WORDS = ["no", "null", "1.0", ",", "ü", "010"]
SOCKEYE = json.dumps({"<pad>": 0, "<unk>": 1, "<s>": 2, "</s>": 3, **{w: 4 + WORDS.index(w) for w in sorted(WORDS)}})
MARIAN = '</s>: 0\n<unk>: 1\nno: 2\nnull: 3\n1.0: 4\n",": 5\n010: 7\nü: 6\n'


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"), [("v.json", SOCKEYE), ("v.yml", MARIAN), ("V.YAML", MARIAN.replace("\n", "\r\n"))]
)
def test_lists_of_sockeye_and_marian(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.encode(encoding))
    assert read_vocabulary(str(tmp_path / name), "source").encode([" ".join(WORDS)]) == [[3, 4, 5, 6, 7, 8, 1]]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("v.model", "", "no SentencePiece model"),
        ("v.model", "some text", "no SentencePiece model"),
        ("v.model", '{"a": 1}', "no SentencePiece model"),
        ("v.json", '{"a": 1', "line 1"),
        ("v.json", '{"a": "b"}', "the id of 'a'"),
        pytest.param("v.json", "[" * 100_000, "not JSON", id="deep JSON"),
        pytest.param("v.yml", "[" * 100_000, "not YAML|not a plain list", id="deep YAML"),
        ("v.yml", 'a: 1\n"b: 2', "line 2"),
        ("v.txt", "a", "suffix"),
    ],
)
def test_other_files_are_refused(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=cause):
        read_vocabulary(str(tmp_path / name), "source")


@pytest.mark.parametrize("header", ["", "5 2\n"])
@pytest.mark.parametrize(("gap", "end"), [(" ", "\n"), (" ", " \r\n\r\n"), ("\t", "\n")])
def test_vectors_are_found_by_word_or_else_in_lower_case(tmp_path, header, gap, end):
    rows = ["the 1 2", ". . . 9 9", "The 3 4", "cat -5e-1 6", ". 7 8", "cat 0 0"]
    (tmp_path / "v.vec").write_bytes((header + "".join(row.replace(" ", gap) + end for row in rows)).encode())
    by_index = vectors.read_vectors(str(tmp_path / "v.vec"), ["", "The", "the", "Cat", "dog", "."])
    assert {index: row.tolist() for index, row in by_index.items()} == {1: [3, 4], 2: [1, 2], 3: [-0.5, 6], 5: [7, 8]}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "line 1"),
        ("a 1 2 3\nb 1 2\n", "line 2: it has 2"),
        ("a 1 2\nb 1 nan\n", "line 2: 'nan'"),
        ("a 0,1 0,2", "'0,1'"),
    ],
)
def test_bad_vectors_are_refused(tmp_path, text, cause):
    (tmp_path / "v.txt").write_text(text)
    with pytest.raises(UserError, match=cause):
        vectors.read_vectors(str(tmp_path / "v.txt"), ["a", "b"])
