"""The ways in which `translate` writes its results."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from nmt_jax.cli.output import json_line

if TYPE_CHECKING:
    from nmt_jax.inference.results import Translation

FORMATS = ("text", "jsonl", "moses", "factors")
_BAR = "&#124;"  # As Moses writes it.


def lines(form: str, number: int, source: str, found: "Sequence[Translation]", n_best: int) -> Iterator[str]:
    """`n_best` lines, of which the last is repeated if there are fewer translations. A Moses list repeats none."""
    for rank in range(len(found) if form == "moses" else n_best):
        one = found[min(rank, len(found) - 1)]
        text = re.sub(r"\r?\n", " ", one.text)  # A JSON string may hold line breaks.
        if form == "text":
            yield text
        elif form == "moses":
            yield f"{number - 1} ||| {text.replace('|', _BAR)} ||| F0= {one.log_probability:.6f} ||| {one.score:.6f}"
        elif form == "factors":
            words = zip(one.text.split(), *one.factors, strict=True)
            yield " ".join("|".join(part.replace("|", _BAR) for part in word) for word in words)
        else:
            yield json_line({"line": number, "rank": rank + 1, "source": source, **_fields(one)})


def _fields(one: "Translation") -> dict[str, Any]:
    fields: dict[str, Any] = {"translation": one.text, "score": round(one.score, 6)}
    if one.alignment is not None:
        fields["alignment"] = " ".join(f"{source}-{target}" for source, target in one.alignment)
    return fields | {name: value for name, value in (("words", one.words), ("factors", one.factors)) if value}
