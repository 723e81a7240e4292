"""With terms, a beam that holds every hypothesis finds what brute force does."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nmt_jax.records import CLOSES, CLOSES_WORD, SpecialIds
from nmt_jax.search.beam import beam_search
from nmt_jax.search.constraints import LexicalConstraints

VOCAB, LIMIT, SPECIAL = 4, 6, SpecialIds(0, 0, ())
IN_WORD = np.array([False, False, False, True])


@dataclasses.dataclass(frozen=True)
class Bigrams:
    table: jax.Array  # By position and the token before.

    def prefill(self, sentences, beams, length):
        return sentences

    def step(self, state, tokens, position):
        return self.table[position[:, None], tokens], state

    def reorder_cache(self, state, parents):
        return state


def has(ids, terms):
    """The first time that a term is written counts."""
    text = "".join(map(str, ids)) + "0"
    return all((at := text.find(term)) >= 0 and not (whole and text[at + len(term)] == "3") for term, whole in terms)


@pytest.mark.parametrize(
    "terms", [[("12", False)], [("1", True), ("22", False)], [("113", True)], [("12", False), ("13", False)]]
)
@pytest.mark.parametrize("seed", range(2))
def test_the_best_output_with_all_terms_is_found_with_its_own_score(terms, seed):
    table = np.asarray(jax.nn.log_softmax(2 * np.random.default_rng(seed).normal(size=(LIMIT, VOCAB, VOCAB))))
    outputs = (ids for length in range(1, LIMIT) for ids in itertools.product(range(1, VOCAB), repeat=length))
    totals = {
        ids: sum(table[at, before, own] for at, (before, own) in enumerate(itertools.pairwise([0, *ids, 0])))
        for ids in outputs
        if has(ids, terms)
    }
    flat = [token for term, whole in terms for token in (*map(int, term), CLOSES_WORD if whole else CLOSES)]
    arrays = [flat + [0] * (8 - len(flat))], [[-1] * 8], [len(flat)], [0.5], IN_WORD
    scorer = LexicalConstraints(Bigrams(jnp.array(table)), SPECIAL, *map(jnp.array, arrays))
    found = jax.jit(
        lambda: beam_search(scorer, jnp.array([LIMIT]), SPECIAL, length=LIMIT, beams=400, length_penalty=0)
    )()
    best = max(totals, key=totals.get)
    assert tuple(token for token in found.tokens[0, 0].tolist() if token) == best
    assert found.scores[0, 0] == pytest.approx(totals[best], abs=1e-4)
