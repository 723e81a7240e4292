"""Reads word vectors in the text format of GloVe, fastText and word2vec."""

import collections
import itertools
import logging
from collections.abc import Iterator, Sequence

import numpy as np

from nmt_jax.errors import UserError
from nmt_jax.io import paths, reading

log = logging.getLogger(__name__)

_WANTED = "Give a text file from GloVe or fastText, with a word and its numbers on each line."


def dimension(name: str) -> int:
    return _opened(name)[0]


def read_vectors(name: str, words: Sequence[str]) -> dict[int, np.ndarray]:
    """The vector of each place in `words` that has one. A word with none takes that of its lower-case form."""
    places = collections.defaultdict(list)
    for place, word in enumerate(words):
        for form in {word, word.lower()} - {""}:
            places[form].append(place)
    (size, lines), found = _opened(name), dict[int, np.ndarray]()
    for number, line in lines:
        if line.partition(" ")[0] not in places:
            continue
        word, *numbers = line.rsplit(" ", size)  # A few of GloVe's words have spaces in them.
        vector = _vector(name, number, numbers, size)
        if " " in word and _is_number(word.rpartition(" ")[2]):
            log.warning("%s, line %d: left out, for it has more than %d numbers.", name, number, size)
        for place in places.pop(word, ()):
            if words[place] == word or place not in found:
                found[place] = vector
    return found


def _opened(name: str) -> tuple[int, Iterator[tuple[int, str]]]:
    """The size of the vectors, and their numbered lines. fastText's first line has their count and size."""
    if paths.plain_name(name).suffix == ".bin":
        raise UserError(f"{name} holds vectors in a binary format. {_WANTED}")
    spaced = (line.replace("\t", " ").strip(" ") for line in reading.read_lines(name))
    lines = ((number, line) for number, line in enumerate(spaced, 1) if line)
    number, line = next(lines, (1, ""))
    if len(fields := line.split()) == 2 and all(map(str.isdecimal, fields)):
        number, line = next(lines, (number + 1, ""))
    numbers = line.split(" ")[1:]
    return len(_vector(name, number, numbers, max(2, len(numbers)))), itertools.chain([(number, line)], lines)


def _vector(name: str, line: int, numbers: list[str], size: int) -> np.ndarray:
    if wrong := [text for text in numbers if not _is_number(text)]:
        raise UserError(f"{name}, line {line}: {wrong[0]!r:.40} is not a number. {_WANTED}")
    if len(numbers) != size:
        raise UserError(f"{name}, line {line}: it has {len(numbers)} numbers, and needs {size}. {_WANTED}")
    return np.array(numbers, np.float32)


def _is_number(text: str) -> bool:
    try:
        return abs(float(text)) < 1e15
    except ValueError:
        return False
