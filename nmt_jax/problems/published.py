"""Public data sets."""

from nmt_jax.problems.registry import Problem

_MULTI30K = "https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw"
_TARGETS = {"de": "German", "fr": "French", "cs": "Czech"}


def _from_english(name: str, target: str, splits: list[str], about: str, folder: str | None = None) -> Problem:
    train, dev, test = splits
    return Problem(
        f"{name}_en_{target}",
        train=train,
        dev=dev,
        test=test,
        source_lang="en",
        target_lang=target,
        folder=folder,
        description=f"English to {_TARGETS[target]}. {about}",
    )


def _multi30k(target: str) -> Problem:
    splits = [f"{name}.en.gz,{name}.{target}.gz" for name in ("train", "val", "test_2016_flickr")]
    return _from_english("multi30k", target, splits, "29,000 image captions, for non-commercial use.", _MULTI30K)


def _wmt14(target: str) -> Problem:
    splits = [f"tfds:wmt14_translate/{target}-en:{split}" for split in ("train", "validation", "test")]
    return _from_english("wmt14", target, splits, "WMT 2014, through TFDS. Never run on the full data.")


PROBLEMS = [make(target) for make in (_multi30k, _wmt14) for target in _TARGETS]
