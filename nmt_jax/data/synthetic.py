"""Back-translated pairs, which only the first phase of a run trains on. The run then ends on the real pairs."""

from collections.abc import Mapping, Sequence

import numpy as np

from nmt_jax.data.mixture import CorpusShare
from nmt_jax.data.tokens import Concatenated, Sequences
from nmt_jax.records import SOURCE, TARGET


def tagged(pairs: Mapping[str, Sequences], eos: int) -> dict[str, Sequences]:
    """Begins each source with a tag (Caswell and others, 2019). It is EOS, which no real source has there."""
    count = len(pairs[SOURCE])
    tags = Sequences([np.array([eos])], np.zeros(count, np.int64), np.ones(count, np.int32))
    return {SOURCE: Concatenated.from_parts(tags, pairs[SOURCE]), TARGET: pairs[TARGET]}


def shares_of_first_phase(
    real: Sequence[CorpusShare], augmented: Sequence[CorpusShare], synthetic_pairs: int, least_real_share: float
) -> list[CorpusShare]:
    """Returns the shares of the real corpora, the augmented and the synthetic one, which takes from the real alone."""
    real_pairs, real_total = map(sum, zip(*real, strict=True))
    kept = max(least_real_share, real_pairs / (real_pairs + synthetic_pairs))
    synthetic = CorpusShare(synthetic_pairs, (1 - kept) * real_total)
    return [*(CorpusShare(pairs, kept * share) for pairs, share in real), *augmented, synthetic]
