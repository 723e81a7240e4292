"""Lexical tables are learnt, written and read, and give each sentence its shortlist."""

import math

import numpy as np
import pytest

from nmt_jax import UserError
from nmt_jax.data.tokens import Sequences
from nmt_jax.inference.shortlist import NULL, LexicalTable, Shortlist, learn_table, read_table, write_table
from nmt_jax.vocab.subwords import train_subwords
from tests import helpers

PAIRS = list(helpers.pairs(300, seed=0))
VOCAB = train_subwords([text for pair in PAIRS for text in pair], 500)
DICTIONARY = {**helpers.NOUNS, **helpers.ADJECTIVES, **helpers.VERBS}


def token(word):
    ((index, _),) = VOCAB.encode([word])
    return index


def entries(table):
    return {
        (source, target): probability
        for source, target, probability in zip(*(column.tolist() for column in table), strict=True)
    }


def test_it_learns_the_dictionary_and_reads_what_it_wrote(tmp_path, monkeypatch):
    monkeypatch.setattr("nmt_jax.inference.shortlist._CHUNK_CELLS", 5000)
    table = learn_table(*(Sequences.of(VOCAB.encode(side)) for side in zip(*PAIRS, strict=True)), VOCAB.size)
    for word, translation in DICTIONARY.items():
        of_word = table.sources == token(word)
        assert table.targets[of_word][table.probabilities[of_word].argmax()] == token(translation)
        assert table.probabilities[of_word].sum() == pytest.approx(1, abs=0.01)
    write_table(name := str(tmp_path / "lex.gz"), table, VOCAB)
    assert entries(read_table(name, VOCAB)) == pytest.approx(entries(table), rel=1e-3)


@pytest.mark.parametrize(
    "text",
    [
        "▁gato ▁cat 0.5\n▁el NULL 0.25\n",
        "▁cat ▁gato 0.5\nNULL ▁el 0.25\n",
        "\ufeffgato  cat 0.5 \r\n\r\nel NULL 0.25",
        f"cat\tgato\t{math.log(0.5)}\n<eps>\tel\t{math.log(0.25)}\n",
    ],
)
def test_tables_of_marian_and_fast_align_agree(tmp_path, text):
    (file := tmp_path / "lex").write_bytes(text.encode())
    expected = {(token("cat"), token("gato")): 0.5, (NULL, token("el")): 0.25}
    assert entries(read_table(str(file), VOCAB)) == pytest.approx(expected)


def test_a_word_of_several_tokens_gives_each_an_entry(tmp_path):
    table = read_table(str(helpers.write_lines(tmp_path / "lex", ["gatito cat 1"])), VOCAB)
    assert table.targets.tolist() == VOCAB.encode(["gatito"])[0][:-1]


@pytest.mark.parametrize(("line", "cause"), [("gato cat", "line 1"), ("▁x1 ▁y1 0.5", "no entry"), ("", "no entry")])
def test_another_kind_of_file_is_refused(tmp_path, line, cause):
    with pytest.raises(UserError, match=cause):
        read_table(str(helpers.write_lines(tmp_path / "lex", [line])), VOCAB)


def test_a_list_has_the_likeliest_tokens_once():
    table = LexicalTable(*map(np.array, ([7, 7, 8, 8, 9, -1], [20, 21, 21, 22, 23, 24], [0.6, 0.4, 0.4, 0.5, 1, 0.3])))
    assert Shortlist(table, VOCAB).choose([7, 8, 1], [1, 22], [20], 4).tolist() == [1, 22, 21, 24]


@pytest.mark.parametrize(("first", "cause"), [(10, ""), (100, "other direction"), (200, "another vocabulary")])
def test_a_table_that_does_not_fit_the_text_is_pointed_out_once(first, cause, caplog):
    shortlist = Shortlist(LexicalTable(np.arange(10, 60), np.arange(100, 150), np.ones(50)), VOCAB)
    for _ in range(2):
        shortlist.check([[*range(first, first + 40), 1]])
    assert len(caplog.messages) == (1 if cause else 0)
    assert cause in caplog.text
