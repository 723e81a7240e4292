"""The KV cache of decoding, laid out so that no product has to transpose it."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from nmt_jax.models import ops
from nmt_jax.models.attention import KeyValues
from nmt_jax.parallel import mesh as meshes

_POSITIONS_PER_PAGE = 16


class KVCache(NamedTuple):
    """Keys and values in pages of slots.

    A CPU reads only the pages that are filled. An accelerator has a single page, because a loop would stall it.
    """

    keys: Float[Array, "batch pages heads head slots"]
    values: Float[Array, "batch pages heads slots head"]

    @classmethod
    def from_kv(cls, kv: KeyValues, dtype: str) -> "KVCache":
        """Returns a full cache of one page, for cross-attention."""
        return cls(*(x.astype(ops.attention_dtype(dtype))[:, None] for x in (kv.keys.mT, kv.values)))

    @classmethod
    def empty(cls, rows: int, heads: int, head_width: int, beams: int, length: int, dtype: str) -> "KVCache":
        """Returns a cache with a slot for each of `beams` hypotheses at each of at least `length` positions."""
        page_length = _POSITIONS_PER_PAGE if meshes.platform() == "cpu" else length
        pages, page_slots = -(-length // page_length), page_length * beams
        shapes = (rows, pages, heads, head_width, page_slots), (rows, pages, heads, page_slots, head_width)
        dtype = "float32" if dtype == "float32" else "bfloat16"
        return cls(*(ops.as_bits(jnp.zeros(shape, dtype)) for shape in shapes))

    @property
    def slots(self) -> int:
        return self.keys.shape[1] * self.keys.shape[-1]

    def update(self, kv: KeyValues, slot: Int[Array, " #batch"]) -> "KVCache":
        """Returns the cache with `kv` written from `slot` on. Give one slot for all rows, or one for each."""
        dtype, same_slot = ops.from_bits(self.keys).dtype, slot.shape[0] == 1
        new = [ops.as_bits(x.astype(dtype))[:, None] for x in (kv.keys.mT, kv.values)]

        def write(row: Array | int, cache: KVCache) -> KVCache:
            page, offset = jnp.divmod(slot[row], self.keys.shape[-1])
            keys, values = new if same_slot else (lax.dynamic_slice_in_dim(x, row, 1) for x in new)
            return KVCache(
                lax.dynamic_update_slice(cache.keys, keys, (row, page, 0, 0, offset)),
                lax.dynamic_update_slice(cache.values, values, (row, page, 0, offset, 0)),
            )

        return write(0, self) if same_slot else lax.fori_loop(0, slot.shape[0], write, self)

    def attend(
        self, query: Array, mask: Bool[Array, "batch beams slots"], bias: Array | None, last_slot: Array | int = 0
    ) -> Float[Array, "batch heads beams head"]:
        """Softmax attention over the cache. Pages after that of `last_slot` are not read."""
        page_slots, query = self.keys.shape[-1], query.astype(ops.attention_dtype(self.keys.dtype.name))

        def read_page(pages: Array, page: Array | int) -> Array:
            return ops.from_bits(lax.dynamic_index_in_dim(pages, page, 1, keepdims=False)).astype(query.dtype)

        def page_scores(page: Array | int) -> Array:
            scores = ops.dot(query, read_page(self.keys, page), 0)
            if bias is not None:
                scores += lax.dynamic_slice_in_dim(bias, page * page_slots, page_slots, -1)
            page_mask = lax.dynamic_slice_in_dim(mask, page * page_slots, page_slots, -1)
            return jnp.where(page_mask[:, None], scores, ops.MASK_VALUE)

        def weighted_values(page: Array | int, weights: Array) -> Array:
            return ops.dot(weights.astype(query.dtype), read_page(self.values, page), 0)

        def add_page(page: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            """One step of an online softmax."""
            old_max, total, output = carry
            scores = page_scores(page)
            new_max = jnp.maximum(old_max, scores.max(-1, keepdims=True))
            weights, rescale = jnp.exp(scores - new_max), jnp.exp(old_max - new_max)
            total = total * rescale + weights.sum(-1, keepdims=True)
            return new_max, total, output * rescale + weighted_values(page, weights)

        if self.keys.shape[1] == 1:
            scores = page_scores(0)
            weights = jnp.exp(scores - scores.max(-1, keepdims=True))
            return weighted_values(0, weights) / weights.sum(-1, keepdims=True)
        zeros = jnp.zeros((*query.shape[:-1], 1))
        initial = zeros + ops.MASK_VALUE, zeros, jnp.zeros(query.shape)
        _, total, output = lax.fori_loop(0, last_slot // page_slots + 1, add_page, initial)
        return output / total
