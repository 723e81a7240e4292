"""Pairs whose source is followed by the target of a similar pair, from which a model learns to repair a fuzzy match.

The method is that of Bulté and Tezcan (2019), "Neural Fuzzy Repair".
"""

from collections.abc import Iterator, Sequence

from nmt_jax.data.augmentation.edits import Pair
from nmt_jax.text import placeholders
from nmt_jax.text.close_matches import CloseMatchIndex
from nmt_jax.text.terms import GUIDE_SEPARATOR

# Lower than in translation, so that there are more examples, and the model learns not to trust a match blindly.
_MIN_SIMILARITY = 0.5
_MATCHES_PER_PAIR = 3


def guided_pairs(sources: Sequence[str], targets: Sequence[str], chosen: Sequence[int]) -> Iterator[Pair]:
    """Yields each of the `chosen` pairs with each of its closest matches among all pairs."""
    index = CloseMatchIndex(list(map(placeholders.remove, sources)))
    for position in chosen:
        source = sources[position]
        matches = (match.position for match in index.neighbours(position, _MIN_SIMILARITY))
        guides = dict.fromkeys(targets[match] for match in matches if sources[match] != source)
        for guide in list(guides)[:_MATCHES_PER_PAIR]:
            yield source + GUIDE_SEPARATOR + guide, targets[position]
