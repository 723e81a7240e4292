"""A tagger of parts of speech, on the English Web Treebank (CC BY-SA 4.0).

nmt-jax train --config=tagging
echo "The old man the boats ." | nmt-jax translate --model=runs/tagging
"""

import ml_collections

from nmt_jax import Problem, default_config, register

register(
    Problem(
        "english_web_treebank",
        task="tagging",
        folder="https://raw.githubusercontent.com/UniversalDependencies/UD_English-EWT/r2.14",
        train="en_ewt-ud-train.conllu",
        dev="en_ewt-ud-dev.conllu",
        test="en_ewt-ud-test.conllu",
        fields=["form", "upos"],
        description="Parts of speech in English web text.",
    )
)


def get_config() -> ml_collections.ConfigDict:
    config = default_config()
    config.problem.name = "english_web_treebank"
    return config
