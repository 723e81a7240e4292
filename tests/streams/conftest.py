"""A task that needs every stream: a factor gives each noun's number, and only the second source has the verb."""

import random

import pytest

from tests import helpers


def example(rng):
    def phrase():
        noun, many = rng.choice(list(helpers.NOUNS)), rng.random() < 0.5
        adjectives = [(word, "-", helpers.ADJECTIVES[word], "ADJ") for word in rng.sample(list(helpers.ADJECTIVES), 1)]
        noun_row = (noun, "many" if many else "one", helpers.NOUNS[noun] + "s" * many, "NOUN")
        return [*adjectives[: rng.randrange(2)], noun_row]

    verb = rng.choice(list(helpers.VERBS))
    groups = [phrase(), [("does", "-", helpers.VERBS[verb], "VERB")], phrase()]
    words = [word for group in groups for word in group]
    starts = [0, len(groups[0]), len(groups[0]) + 1]
    order = [
        start + offset for start, group in zip(starts, groups, strict=True) for offset in reversed(range(len(group)))
    ]
    columns = {
        "en": [word[0] for word in words],
        "number": [word[1] for word in words],
        "verb": ["it", verb],
        "es": [words[index][2] for index in order],
        "pos": [words[index][3] for index in order],
        "align": [f"{source}-{order.index(source)}" for source in range(len(words))],
    }
    return {name: " ".join(values) for name, values in columns.items()}


@pytest.fixture(scope="session")
def stream_task(tmp_path_factory):
    """A folder with a file for each stream of the train, dev and test splits."""
    folder, rng = tmp_path_factory.mktemp("streams"), random.Random(0)
    for split, count in {"train": 3000, "dev": 30, "test": 40}.items():
        rows = [example(rng) for _ in range(count)]
        for name in rows[0]:
            helpers.write_lines(folder / f"{split}.{name}", [row[name] for row in rows])
    return folder
