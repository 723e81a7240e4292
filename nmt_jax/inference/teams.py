"""Checks that several models can translate as one."""

import math
from collections.abc import Sequence
from typing import Any

from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.config.schema import check_argument
from nmt_jax.errors import UserError
from nmt_jax.vocab.factored import factors_of


def shares(weights: Sequence[float] | None, count: int) -> tuple[float, ...]:
    given = check_argument("weights", (1,) * count if weights is None else weights, "data.weights")
    if len(given) != count or not all(given) or not math.isfinite(sum(given)):
        raise UserError(f"weights is {list(given)}, and there are {count} model(s). Give one above 0 for each.")
    return tuple(weight / sum(given) for weight in given)


def check_alike(names: Sequence[str], models: Sequence[StoredModel]) -> None:
    first, *others = map(_traits, models) if models[1:] else [{}]
    for name, own in zip(names[1:], others, strict=True):
        for trait in (trait for trait in first if first[trait] != own[trait]):
            remedy = " Train both on one folder of `nmt-jax prepare`." * (trait == "vocabulary")
            raise UserError(f"{names[0]} and {name} cannot be an ensemble: they differ in their {trait}.{remedy}")


def _traits(model: StoredModel) -> dict[str, Any]:
    spelling, config = model.vocab.tokenizer_spec(), model.config
    return {
        "data.task": config.data.task,
        "data.tokenizer": config.data.tokenizer,
        "model.prepend_input": config.model.prepend_input,
        "sources and source factors": config.model.other_inputs,
        "vocabulary": (list(map(list, spelling.tokens_by_side.values())), factors_of(model.vocab)),
        "languages or prefix": (list(spelling.source_lead), model.vocab.special),
    }
