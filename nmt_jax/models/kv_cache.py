"""Attention in decoding, over keys and values that are stored so that no product has to turn them."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from nmt_jax.models import ops
from nmt_jax.models.attention import KeyValues
from nmt_jax.parallel import mesh as meshes

_POSITIONS_A_PAGE = 16


class KVCache(NamedTuple):
    """A CPU reads only the pages that are filled. An accelerator has one page, for a loop would stall it."""

    keys: Float[Array, "batch pages heads head slots"]
    values: Float[Array, "batch pages heads slots head"]

    @classmethod
    def of(cls, memory: KeyValues, dtype: str) -> "KVCache":
        return cls(*(x.astype(ops.attention_dtype(dtype))[:, None] for x in (memory.keys.mT, memory.values)))

    @classmethod
    def empty(cls, rows: int, heads: int, depth: int, beams: int, length: int, dtype: str) -> "KVCache":
        size = _POSITIONS_A_PAGE if meshes.platform() == "cpu" else length
        lead, dtype = (rows, -(-length // size), heads), "float32" if dtype == "float32" else "bfloat16"
        shapes = (*lead, depth, size * beams), (*lead, size * beams, depth)
        return cls(*(ops.as_bits(jnp.zeros(shape, dtype)) for shape in shapes))

    @property
    def slots(self) -> int:
        return self.keys.shape[1] * self.keys.shape[-1]

    def written(self, new: KeyValues, slot: Int[Array, " #batch"]) -> "KVCache":
        def write(row: Array | int, pages: KVCache) -> KVCache:
            page, place = jnp.divmod(slot[row], self.keys.shape[-1])
            keys, values = added if slot.shape[0] == 1 else (lax.dynamic_slice_in_dim(x, row, 1) for x in added)
            return KVCache(
                lax.dynamic_update_slice(pages.keys, keys, (row, page, 0, 0, place)),
                lax.dynamic_update_slice(pages.values, values, (row, page, 0, place, 0)),
            )

        dtype = ops.from_bits(self.keys).dtype
        added = [ops.as_bits(x.astype(dtype))[:, None] for x in (new.keys.mT, new.values)]
        return write(0, self) if slot.shape[0] == 1 else lax.fori_loop(0, slot.shape[0], write, self)

    def attend(
        self, query: Array, visible: Bool[Array, "batch beams slots"], bias: Array | None, last: Array | int = 0
    ) -> Array:
        """As `ops.attend`. No slot on a page after that of slot `last` is visible."""
        size, query = self.keys.shape[-1], query.astype(ops.attention_dtype(self.keys.dtype.name))

        def opened(pages: Array, page: Array | int) -> Array:
            return ops.from_bits(lax.dynamic_index_in_dim(pages, page, 1, keepdims=False)).astype(query.dtype)

        def scores_on(page: Array | int) -> Array:
            scores = ops.dot(query, opened(self.keys, page), 0)
            if bias is not None:
                scores += lax.dynamic_slice_in_dim(bias, page * size, size, -1)
            return jnp.where(lax.dynamic_slice_in_dim(visible, page * size, size, -1)[:, None], scores, ops.MASK_VALUE)

        def mixed_on(page: Array | int, odds: Array) -> Array:
            return ops.dot(odds.astype(query.dtype), opened(self.values, page), 0)

        def add(page: Array, so_far: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            (before, total, mixed), scores = so_far, scores_on(page)
            top = jnp.maximum(before, scores.max(-1, keepdims=True))
            odds, fade = jnp.exp(scores - top), jnp.exp(before - top)
            return top, total * fade + odds.sum(-1, keepdims=True), mixed * fade + mixed_on(page, odds)

        if self.keys.shape[1] == 1:
            scores = scores_on(0)
            odds = jnp.exp(scores - scores.max(-1, keepdims=True))
            return mixed_on(0, odds) / odds.sum(-1, keepdims=True)
        nothing = jnp.zeros((*query.shape[:-1], 1))
        _, total, mixed = lax.fori_loop(
            0, last // size + 1, add, (nothing + ops.MASK_VALUE, nothing, jnp.zeros(query.shape))
        )
        return mixed / total
