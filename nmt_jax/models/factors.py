"""Factors: further ids for each token, whose embeddings join the token's own."""

from collections.abc import Sequence

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from nmt_jax.config.schema import Factor
from nmt_jax.models.layers import Linear
from nmt_jax.records import FIRST_FACTOR


class Table(nnx.Module):
    """One factor's embeddings and, if it is `predicted`, its output. One of size 0 uses those of the words."""

    def __init__(self, factor: Factor, width: int, dtype: str, predicted: bool) -> None:
        values, embed = ("values", factor.size), ("embed", width)
        self.own = Linear(values, ("factor", factor.width), dtype=dtype) if factor.size else None
        self.head = Linear(values if factor.size else ("mlp", width), embed, dtype=dtype) if predicted else None

    def embed(self, ids: Int[Array, "*batch"], words: Linear) -> Array:
        rows = (words if self.own is None else self.own).rows(ids)
        return rows * rows.shape[-1] ** 0.5

    def output(self, features: Array, words: Linear) -> tuple[Array, Linear]:
        """The factor's logits are the second of the first."""
        assert self.head is not None
        return (self.head(features), words) if self.own is None else (features, self.head)

    def likeliest(self, features: Array, words: Linear) -> Int[Array, "*batch"]:
        features, output = self.output(features, words)
        return output(features)[..., FIRST_FACTOR:].argmax(-1) + FIRST_FACTOR


class Factors(nnx.Module):
    """Those of one side. First come averages with the word, then sums. The rest is joined on, and projected."""

    def __init__(self, factors: Sequence[Factor], width: int, dtype: str, *, predicted: bool = False) -> None:
        self.ways = tuple(factor.combine for factor in factors)
        self.tables = nnx.List([Table(factor, width, dtype, predicted) for factor in factors])
        added = sum(factor.width for factor in factors if factor.combine == "concat")
        self.joined = Linear(("embed", width), ("factor", width + added), dtype=dtype) if added else None

    def __call__(self, x: Float[Array, "*batch embed"], ids: Sequence[Int[Array, "*batch"]], words: Linear) -> Array:
        each = [table.embed(own, words) for table, own in zip(self.tables, ids, strict=True)]

        def by(way: str) -> list[Array]:
            return [rows for rows, own in zip(each, self.ways, strict=True) if own == way]

        if averaged := by("average"):
            x = sum(averaged, x) / (1 + len(averaged))
        x = sum(by("sum"), x)
        return x if self.joined is None else self.joined(jnp.concatenate([x, *by("concat")], axis=-1))
