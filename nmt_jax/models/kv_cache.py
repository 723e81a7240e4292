"""The KV cache of decoding, laid out so that no product has to transpose it."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from nmt_jax.models import ops
from nmt_jax.models.attention import KeyValues, attend_in_groups
from nmt_jax.parallel import mesh as meshes

_POSITIONS_PER_PAGE = 16
_ELEMENTS_PER_READ = 2**15  # A CPU attends for a group of rows at a time, sized so that one page of keys is this large.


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

    @classmethod
    def after_prompt(cls, prompt: KeyValues, beams: int, length: int, dtype: str) -> "KVCache":
        """Returns a cache whose first slots hold `prompt`, which all beams share. Its length is a multiple of `beams`.

        The slots of `length` more positions follow.
        """
        rows, heads, prompt_slots, head_width = prompt.keys.shape
        empty = cls.empty(rows, heads, head_width, beams, prompt_slots // beams + length, dtype)

        def in_pages(x: Array) -> Array:
            x = ops.as_bits(x.astype(ops.from_bits(empty.values).dtype))
            x = jnp.pad(x, ((0, 0), (0, 0), (0, empty.slots - prompt_slots), (0, 0)))
            return x.reshape(rows, heads, empty.values.shape[1], -1, head_width).swapaxes(1, 2)

        return cls(in_pages(prompt.keys).mT, in_pages(prompt.values))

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
        self,
        query: Float[Array, "batch heads beams head"],
        mask: Bool[Array, "batch beams slots"],
        bias: Float[Array, "#batch heads 1 slots"] | None,
        last_slot: Int[Array, " #batch"] | None = None,
        cap: float = 0.0,
    ) -> Float[Array, "batch heads beams head"]:
        """Softmax attention over the cache. If it has several pages, those after a row's `last_slot` may go unread.

        `cap` is a soft cap on the logits.
        """
        attend = functools.partial(self._attend, bias=bias, last_slot=last_slot, cap=cap)
        return attend_in_groups(attend, query, mask, self.keys.shape[2])

    def _attend(self, query: Array, mask: Array, bias: Array | None, last_slot: Array | None, cap: float) -> Array:
        rows, pages = self.keys.shape[:2]
        query = query.astype(ops.attention_dtype(self.keys.dtype.name))
        if pages == 1:
            keys, values = (ops.from_bits(x[:, 0]).astype(query.dtype) for x in self)
            scores = _scores(query, keys, mask, bias, cap)
            weights = jnp.exp(scores - scores.max(-1, keepdims=True))
            return ops.dot(weights.astype(query.dtype), values, 0) / weights.sum(-1, keepdims=True)
        assert last_slot is not None
        if last_slot.shape[0] == 1:
            return self._attend_by_pages(0, query, mask, bias, last_slot, cap=cap)

        # Reading the cache is bound by memory, and most rows are far behind the furthest. So small groups take turns.
        wanted = max(1, _ELEMENTS_PER_READ // math.prod(self.keys.shape[2:]))
        size = next(size for size in range(wanted, 0, -1) if rows % size == 0)
        groups = jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), (query, mask, bias, last_slot))
        outputs = lax.map(lambda group: self._attend_by_pages(*group, cap=cap), (jnp.arange(0, rows, size), *groups))
        return outputs.reshape(query.shape)

    def _attend_by_pages(
        self, first_row: Array | int, query: Array, mask: Array, bias: Array | None, last_slot: Array, *, cap: float
    ) -> Array:
        """An online softmax over the filled pages of some rows, which begin at `first_row` of the cache."""
        page_slots = self.keys.shape[-1]

        def read(pages: Array, page: Array) -> Array:
            bits = lax.dynamic_slice(pages, (first_row, page, 0, 0, 0), (query.shape[0], 1, *pages.shape[2:]))
            return ops.from_bits(bits[:, 0]).astype(query.dtype)

        def add_page(page: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            old_max, total, output = carry
            page_mask, page_bias = jax.tree.map(
                lambda x: lax.dynamic_slice_in_dim(x, page * page_slots, page_slots, -1), (mask, bias)
            )
            scores = _scores(query, read(self.keys, page), page_mask, page_bias, cap)
            new_max = jnp.maximum(old_max, scores.max(-1, keepdims=True))
            weights, rescale = jnp.exp(scores - new_max), jnp.exp(old_max - new_max)
            weighted_values = ops.dot(weights.astype(query.dtype), read(self.values, page), 0)
            return new_max, total * rescale + weights.sum(-1, keepdims=True), output * rescale + weighted_values

        zeros = jnp.zeros((*query.shape[:-1], 1))
        initial = zeros + ops.MASK_VALUE, zeros, jnp.zeros(query.shape)
        _, total, output = lax.fori_loop(0, last_slot.max() // page_slots + 1, add_page, initial)
        return output / total


def _scores(
    query: Array, keys: Array, mask: Array, bias: Array | None, cap: float
) -> Float[Array, "batch heads beams slots"]:
    scores = ops.soft_cap(ops.dot(query, keys, 0), cap)
    return jnp.where(mask[:, None], scores if bias is None else scores + bias, ops.MASK_VALUE)
