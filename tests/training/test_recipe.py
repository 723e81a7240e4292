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
