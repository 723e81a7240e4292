"""What a reviewer is told of a translation: a note on its entry, and a page of the most doubtful ones."""

from collections.abc import Sequence

from nmt_jax import pages
from nmt_jax.documents.base import Segment
from nmt_jax.inference.request import Translation
from nmt_jax.io import paths

AUTHOR = "nmt-jax"  # Marks our notes in a file, so that they are not taken for a person's.
# What an issue adds to the doubt, where no confidence at all adds 1. Any other kind is likely an error, and adds 1.
_LIGHT_ISSUES = dict.fromkeys(("already_translated", "memory", "spelling", "split", "tag_order"), 0.3)
_MAX_QUOTED = 300  # Characters of a match.


def origin(translation: Translation) -> str:
    """Says where a translation came from, or returns "" if it only copies its source."""
    match = translation.match
    if match and translation.is_from_memory:
        return f"From the memory, {paths.file_name(match.file).name}:{match.line}."
    if translation.confidence is None:
        return ""
    return f"Machine translation, with a confidence of {translation.confidence:.0%}."


def notes(translation: Translation) -> list[str]:
    """Returns the lines of the note on a filled entry."""
    lines = [origin(translation)]
    if (match := translation.match) and not translation.is_from_memory:
        source, target = (text[:_MAX_QUOTED] + "…" * (len(text) > _MAX_QUOTED) for text in match[:2])
        place = f"{paths.file_name(match.file).name}:{match.line}"
        lines.append(f'A match of {match.similarity:.0%} in {place}: "{source}" is "{target}"')
    lines += [f"Check: {issue.message}" for issue in translation.issues]
    return [" ".join(line.replace("\0", "").split()) for line in lines if line]


def doubt(translation: Translation) -> float:
    """Returns how much a translation needs review. A model can be sure of a broken one, so issues count most."""
    from_issues = sum(_LIGHT_ISSUES.get(kind, 1.0) for kind in {issue.kind for issue in translation.issues})
    return from_issues + (0.0 if translation.confidence is None else 1 - translation.confidence)


def report_page(name: str, results: Sequence[tuple[Segment, Translation]]) -> bytes:
    """Returns the page that lists a document's segments, the most doubtful first."""
    rows = [
        {"segment": segment, "translation": translation, "notes": notes(translation)}
        for segment, translation in sorted(results, key=lambda result: -doubt(result[1]))
    ]
    return pages.render(
        "review",
        title=f"Review of {paths.file_name(name).name}",
        rows=rows,
        from_memory=sum(translation.is_from_memory for _, translation in results),
        with_issues=sum(bool(translation.issues) for _, translation in results),
    )
