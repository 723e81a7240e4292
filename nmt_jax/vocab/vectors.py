"""Reads word vectors in the text format of GloVe, fastText and word2vec."""

import collections
import itertools
import logging
from collections.abc import Iterator, Sequence

import numpy as np

from nmt_jax.errors import UserError
from nmt_jax.io import paths, reading

log = logging.getLogger(__name__)

_REMEDY = "Give a text file from GloVe or fastText, with a word and its numbers on each line."


def dimension(name: str) -> int:
    """Returns the size of the vectors in the file `name`."""
    return _open_vectors(name)[0]


def read_vectors(name: str, words: Sequence[str]) -> dict[int, np.ndarray]:
    """Returns the vectors of `words`, by index. A word that has none takes that of its lower-case form, if any."""
    indices_by_form = collections.defaultdict(list)
    for index, word in enumerate(words):
        for form in {word, word.lower()} - {""}:
            indices_by_form[form].append(index)
    size, lines = _open_vectors(name)
    vectors: dict[int, np.ndarray] = {}
    for line_number, line in lines:
        if line.partition(" ")[0] not in indices_by_form:
            continue
        word, *numbers = line.rsplit(" ", size)  # A few of GloVe's words have spaces in them.
        vector = _parse_vector(name, line_number, numbers, size)
        if " " in word and _is_number(word.rpartition(" ")[2]):
            log.warning("%s, line %d: left out, for it has more than %d numbers.", name, line_number, size)
        for index in indices_by_form.pop(word, ()):
            if words[index] == word or index not in vectors:
                vectors[index] = vector
    return vectors


def _open_vectors(name: str) -> tuple[int, Iterator[tuple[int, str]]]:
    """Returns the size of the vectors, and their numbered lines."""
    if paths.plain_name(name).suffix == ".bin":
        raise UserError(f"{name} holds vectors in a binary format. {_REMEDY}")
    spaced = (line.replace("\t", " ").strip(" ") for line in reading.read_lines(name))
    lines = ((line_number, line) for line_number, line in enumerate(spaced, 1) if line)
    line_number, line = next(lines, (1, ""))
    if len(fields := line.split()) == 2 and all(map(str.isdecimal, fields)):  # fastText's header: count and size.
        line_number, line = next(lines, (line_number + 1, ""))
    numbers = line.split(" ")[1:]
    first_vector = _parse_vector(name, line_number, numbers, max(2, len(numbers)))
    return len(first_vector), itertools.chain([(line_number, line)], lines)


def _parse_vector(name: str, line_number: int, numbers: list[str], size: int) -> np.ndarray:
    if wrong := [text for text in numbers if not _is_number(text)]:
        raise UserError(f"{name}, line {line_number}: {wrong[0]!r:.40} is not a number. {_REMEDY}")
    if len(numbers) != size:
        raise UserError(f"{name}, line {line_number}: it has {len(numbers)} numbers, and needs {size}. {_REMEDY}")
    return np.array(numbers, np.float32)


def _is_number(text: str) -> bool:
    try:
        return abs(float(text)) < 1e15
    except ValueError:
        return False
