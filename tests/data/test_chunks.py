"""Joining, splitting and cutting sequences of ids."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nmt_jax.data.tokens import Sequences


@given(st.lists(st.tuples(st.integers(1, 20), st.booleans()), min_size=2), st.integers(1, 9), st.booleans())
def test_chunks_hold_every_kept_token_once_and_in_order(lines, max_length, joins):
    lengths = np.array([length for length, _ in lines], np.int32)
    kept = np.array([True] + [keep for _, keep in lines[1:]])
    shards = np.split(np.arange(lengths.sum()), [lengths[: len(lengths) // 2].sum()])
    text = Sequences.end_to_end(shards, lengths).select(kept)
    chunks = list((text.joined() if joins else text).in_chunks(max_length))
    assert np.concatenate(chunks).tolist() == np.concatenate(list(text)).tolist()
    assert all(0 < len(chunk) <= max_length for chunk in chunks)


def test_running_text_crosses_line_ends():
    text = Sequences.of([[1, 2], [3], [4, 5, 6]])
    assert [ids.tolist() for ids in text.joined().in_chunks(4)] == [[1, 2, 3], [4, 5, 6]]


def test_cutting_a_pair_keeps_some_of_both_texts():
    texts = Sequences.of(
        [[2, 3, 4, 5, 6, 7, 1], [2, 3, 4, 5, 1, 9, 1], [2, 1, 5, 6, 7, 8, 1], [2, 3, 4, 1, 6, 7, 8, 1], [2, 1]]
    )
    cut = [ids.tolist() for ids in texts.cut(5, eos=1)]
    assert cut == [[2, 3, 4, 5, 6], [4, 5, 1, 9, 1], [2, 1, 5, 6, 7], [4, 1, 6, 7, 8], [2, 1]]
