"""Public data sets."""

from nmt_jax.problems.registry import Problem

_MULTI30K = "https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw"
_TARGETS = {"de": "German", "fr": "French", "cs": "Czech"}


def _multi30k(target: str) -> Problem:
    train, dev, test = (f"{name}.en.gz,{name}.{target}.gz" for name in ("train", "val", "test_2016_flickr"))
    return Problem(
        f"multi30k_en_{target}",
        train=train,
        dev=dev,
        test=test,
        source_lang="en",
        target_lang=target,
        folder=_MULTI30K,
        description=f"29,000 image captions, English to {_TARGETS[target]}. For non-commercial use.",
    )


def _wmt14(target: str) -> Problem:
    train, dev, test = (f"tfds:wmt14_translate/{target}-en:{split}" for split in ("train", "validation", "test"))
    return Problem(
        f"wmt14_en_{target}",
        train=train,
        dev=dev,
        test=test,
        source_lang="en",
        target_lang=target,
        description=f"WMT 2014 news, English to {_TARGETS[target]}, through TFDS. Never run on the full data.",
    )


PROBLEMS = [make(target) for make in (_multi30k, _wmt14) for target in _TARGETS]
