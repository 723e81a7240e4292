"""Factors: further ids for each token, such as its part of speech, whose embeddings are combined with the token's."""

from collections.abc import Sequence

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from nmt_jax.config.model import Factor
from nmt_jax.models.layers import Linear
from nmt_jax.records import FIRST_FACTOR


class FactorTable(nnx.Module):
    """One factor's embeddings and, if it is `predicted`, its output layer. A factor of size 0 uses the words' table."""

    def __init__(self, factor: Factor, width: int, dtype: str, predicted: bool) -> None:
        values, embed = ("values", factor.size), ("embed", width)
        # The embeddings. Stored models know them by this name.
        self.own = Linear(values, ("factor", factor.width), dtype=dtype) if factor.size else None
        self.head = Linear(values if factor.size else ("mlp", width), embed, dtype=dtype) if predicted else None

    def embed(self, ids: Int[Array, "*batch"], word_table: Linear) -> Float[Array, "*batch factor"]:
        rows = (word_table if self.own is None else self.own).rows(ids)
        return rows * rows.shape[-1] ** 0.5

    def output(self, features: Array, word_output: Linear) -> tuple[Array, Linear]:
        """Returns the features and the projection that turns them into this factor's logits."""
        assert self.head is not None
        return (self.head(features), word_output) if self.own is None else (features, self.head)

    def predict(self, features: Array, word_output: Linear) -> Int[Array, "*batch"]:
        """Returns the most probable value, which is never a reserved id."""
        features, projection = self.output(features, word_output)
        return projection(features)[..., FIRST_FACTOR:].argmax(-1) + FIRST_FACTOR


class Factors(nnx.Module):
    """Combines one side's factors with its word embeddings: by averaging, then by summing, then by concatenation."""

    def __init__(self, factors: Sequence[Factor], width: int, dtype: str, *, predicted: bool = False) -> None:
        self.combinations = tuple(factor.combine for factor in factors)
        self.tables = nnx.List([FactorTable(factor, width, dtype, predicted) for factor in factors])
        extra_width = sum(factor.width for factor in factors if factor.combine == "concat")
        # Projects the concatenation back to the model's width.
        self.joined = Linear(("embed", width), ("factor", width + extra_width), dtype=dtype) if extra_width else None

    def __call__(
        self, x: Float[Array, "*batch embed"], factor_ids: Sequence[Int[Array, "*batch"]], word_table: Linear
    ) -> Float[Array, "*batch embed"]:
        embedded: dict[str, list[Array]] = {"average": [], "sum": [], "concat": []}
        for table, ids, combination in zip(self.tables, factor_ids, self.combinations, strict=True):
            embedded[combination].append(table.embed(ids, word_table))
        if embedded["average"]:
            x = sum(embedded["average"], x) / (1 + len(embedded["average"]))
        x = sum(embedded["sum"], x)
        return x if self.joined is None else self.joined(jnp.concatenate([x, *embedded["concat"]], axis=-1))
