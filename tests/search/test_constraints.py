"""With terms, a beam that holds every hypothesis finds what brute force does."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nmt_jax.records import SpecialIds
from nmt_jax.search.beam import BeamSearch
from nmt_jax.search.constraints import LexicalConstraints, TermTable

VOCAB, LIMIT, SPECIAL = 4, 6, SpecialIds(0, 0, ())
CONTINUES_WORD = np.array([False, False, False, True])


@dataclasses.dataclass(frozen=True)
class Bigrams:
    table: jax.Array  # By position and the token before.

    def prefill(self, sentences, beams, length):
        return sentences

    def step(self, state, tokens, position):
        return self.table[position[:, None], tokens], state

    def reorder_cache(self, state, parents):
        return state


def has_terms(ids, terms):
    """Returns whether `ids` has each term. Where a term is first written, no 3 may follow it if it ends its word."""
    text = "".join(map(str, ids)) + "0"
    return all(term in text and not (ends_word and text.partition(term)[2][0] == "3") for term, ends_word in terms)


@pytest.mark.parametrize(
    "terms", [[("12", False)], [("1", True), ("22", False)], [("113", True)], [("12", False), ("13", False)]]
)
@pytest.mark.parametrize("seed", range(2))
def test_the_best_output_with_all_terms_is_found_with_its_own_score(terms, seed):
    table = np.asarray(jax.nn.log_softmax(2 * np.random.default_rng(seed).normal(size=(LIMIT, VOCAB, VOCAB))))
    outputs = (ids for length in range(1, LIMIT) for ids in itertools.product(range(1, VOCAB), repeat=length))
    totals = {
        ids: sum(
            table[position, before, token] for position, (before, token) in enumerate(itertools.pairwise([0, *ids, 0]))
        )
        for ids in outputs
        if has_terms(ids, terms)
    }
    slots = [
        (int(token), end == len(term), ends_word, -1) for term, ends_word in terms for end, token in enumerate(term, 1)
    ]
    padded = slots + [(0, False, False, -1)] * (8 - len(slots))
    columns = (jnp.array([column]) for column in zip(*padded, strict=True))
    term_table = TermTable(*columns, lengths=jnp.array([len(slots)]), penalties=jnp.array([0.5]))
    scorer = LexicalConstraints(Bigrams(jnp.array(table)), SPECIAL, term_table, jnp.array(CONTINUES_WORD))
    search = BeamSearch(scorer, jnp.array([LIMIT]), SPECIAL, max_length=LIMIT, beams=400, length_penalty=0)
    hypotheses = jax.jit(lambda: search.run())()
    best = max(totals, key=totals.get)
    assert tuple(token for token in hypotheses.tokens[0, 0].tolist() if token) == best
    assert hypotheses.scores[0, 0] == pytest.approx(totals[best], abs=1e-4)
