"""Hash keys that find the exact copies and the near-copies of a sentence.

Near-copies differ only in case, punctuation, spacing, numbers, placeholders or Unicode form. A model that was trained
on one has all but seen the others, so they must not be on both sides of a split.
"""

import hashlib
import unicodedata
from collections.abc import Sequence

import numpy as np
import regex

from nmt_jax.text import placeholders

_LETTER = regex.compile(r"[\p{L}\p{M}]")
_LINE_FEED = ord("\n")
_COMPARED_CHARACTERS = 10_000  # Unicode normalisation is quadratic in a run of combining marks.


def text_key(text: str) -> int:
    """Returns a 64-bit hash of a text, ignoring the white space around it."""
    return int.from_bytes(hashlib.blake2b(text.strip().encode(), digest_size=8).digest())


def near_copy_keys(texts: Sequence[str]) -> np.ndarray:
    """Returns a 64-bit key for each text, which its near-copies share.

    In a text that has at least as many digits as letters, such as a sum, the numbers and the signs are the content,
    so only its case, spacing, Unicode form and final punctuation are ignored.
    """
    texts, digests = [text[:_COMPARED_CHARACTERS] for text in texts], []
    for text, text_letters, digit_count in zip(texts, *_letters_and_digit_counts(texts), strict=True):
        is_prose = len(text_letters) > digit_count
        content = text_letters if is_prose else " ".join(_fold_case(text).split()).rstrip(" .!?")
        digests.append(hashlib.blake2b(content.encode(), digest_size=8).digest())
    return np.frombuffer(b"".join(digests), "<u8")


def letters(texts: Sequence[str]) -> list[str]:
    """Returns the case-folded letters of each text, without those of its placeholders and tags."""
    return _letters_and_digit_counts(texts)[0]


def is_among(all_keys: np.ndarray, wanted: Sequence[int] | np.ndarray) -> np.ndarray:
    """Marks those of `all_keys` that are in `wanted`. It sorts only `wanted`, where `np.isin` would sort both."""
    ordered = np.sort(np.asarray(wanted, np.uint64))
    if not len(ordered):
        return np.zeros(len(all_keys), bool)
    return ordered[np.searchsorted(ordered, all_keys) % len(ordered)] == all_keys


def _fold_case(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _letters_and_digit_counts(texts: Sequence[str]) -> tuple[list[str], list[int]]:
    """Returns the `letters` of each text, and its number of digits."""
    # Filtering all the texts as one array of code points is several times faster than a regex on each.
    lines = (_fold_case(placeholders.remove(text)).replace("\n", " ") + "\n" for text in texts)
    codes = np.frombuffer("".join(lines).encode("utf-32-le"), "<u4")
    counts = np.bincount(codes)
    is_kept, is_digit = np.zeros((2, len(counts)), bool)
    for code in np.flatnonzero(counts).tolist():
        is_kept[code] = code == _LINE_FEED or bool(_LETTER.match(chr(code)))
        is_digit[code] = chr(code).isdecimal()
    line_of_digit = np.searchsorted(np.flatnonzero(codes == _LINE_FEED), np.flatnonzero(is_digit.take(codes)))
    kept = codes.compress(is_kept.take(codes)).tobytes().decode("utf-32-le")
    return kept.split("\n")[:-1], np.bincount(line_of_digit, minlength=len(texts)).tolist()
