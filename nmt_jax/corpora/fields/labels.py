"""Keeps a slip in typing a classifier's label from becoming a class of its own unnoticed."""

import logging
import unicodedata
from collections.abc import Iterable, Iterator

from nmt_jax.corpora.base import Record

log = logging.getLogger(__name__)

_MOST_LABELS = 100_000  # Past so many, a column holds no labels, and no more are compared.


def with_checked_labels(records: Iterable[Record]) -> Iterator[Record]:
    """Puts each label, the last cell, in NFC. Warns once of each that is another but for case, width or a period."""
    seen: set[str] = set()
    first_spellings: dict[str, str] = {}
    for record in records:
        *texts, cell = record.cells
        if not isinstance(cell, str):
            yield record
            continue
        label = unicodedata.normalize("NFC", " ".join(cell.split()))
        if label and label not in seen and len(seen) < _MOST_LABELS:
            seen.add(label)
            first = first_spellings.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
            if first != label:
                log.warning(
                    "%s, line %d: the label %.60r is read as a class of its own, beside %.60r. "
                    "If they are one class, spell them alike.",
                    *(record.file, record.line, label, first),
                )
        yield record._replace(cells=[*texts, label])
