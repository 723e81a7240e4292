import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt_jax.config.layers import Layers, PartialConfig, resolve
from nmt_jax.config.schema import LIMITS
from nmt_jax.training.recipe import RecipeInputs, choose_recipe

STATED = st.fixed_dictionaries(
    {},
    optional={
        "train.minutes": st.floats(0, 1e5),
        "train.steps": st.integers(0, 10**7),
        "train.epochs": st.floats(0, 1000),
        "model.width": st.integers(1, 1000).map(lambda half: 2 * half),
        "model.heads": st.just(1),
        "vocab.size": st.integers(1, 100_000),
        "data.batch_tokens": st.integers(1, 10**6),
    },
)


@given(STATED, st.integers(1, 10**12), st.sampled_from(["cpu", "gpu", "tpu", "other"]))
def test_any_case_gets_a_valid_config_that_ends_and_keeps_the_users_choices(stated, size, kind):
    recipe = choose_recipe(PartialConfig(stated), RecipeInputs(size, kind, False))
    settings = resolve(Layers(recipe=recipe, flags=stated)).settings()
    assert any(settings[limit] for limit in LIMITS)
    assert all(settings[name] == value for name, value in stated.items() if value)


def test_the_model_grows_with_whichever_was_scarce():
    def width(size=10**10, minutes=6000, kind="tpu"):
        return choose_recipe(PartialConfig({"train.minutes": minutes}), RecipeInputs(size, kind, False))["model.width"]

    for widths in (
        [width(size=size) for size in (10**4, 10**7, 10**10)],
        [width(minutes=minutes) for minutes in (1, 60, 6000)],
        [width(kind=kind) for kind in ("cpu", "gpu")],
    ):
        assert widths == sorted(set(widths))


@pytest.mark.parametrize(
    ("pairs", "tokens_a_pair", "width", "dropout"),
    [
        (200_000, 22, 512, 0.3),
        *((1_000_000, tokens, 512, 0.3) for tokens in (27, 33)),
        *((4_500_000, tokens, 1024, 0.3) for tokens in (29, 35)),
        (40_000_000, 33, 1024, 0.1),
    ],
)
@pytest.mark.parametrize("peak_flops", [312e12, 989e12], ids=["A100", "H100"])
def test_a_gpu_gets_the_published_width_and_dropout(pairs, tokens_a_pair, width, dropout, peak_flops):
    inputs = RecipeInputs(int(4.5 * pairs * tokens_a_pair), "gpu", True, peak_flops=peak_flops)
    recipe = choose_recipe(PartialConfig({}), inputs)
    assert (recipe["model.width"], recipe["model.dropout"]) == (width, dropout)


def test_a_faster_chip_trains_a_larger_model_in_the_same_time():
    config = PartialConfig({"train.minutes": 600})
    recipes = [choose_recipe(config, RecipeInputs(10**9, "gpu", True, peak_flops=peak)) for peak in (None, 989e12)]
    assert recipes[0]["model.width"] < recipes[1]["model.width"]
