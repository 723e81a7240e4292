"""The rows of Serval's two pretranslation files. They have its fields of today, beside `refs` and `confidence`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from nmt_jax.scripture.selection import NamedRow

if TYPE_CHECKING:
    from nmt_jax.scripture.drafting import Draft


def source_record(corpus_id: str, entry: NamedRow) -> dict[str, Any]:
    """Returns a row of pretranslate.src.json, whose `translation` is the text to translate."""
    return {
        "corpusId": corpus_id,
        "textId": entry.text_id,
        "refs": entry.refs,
        "sourceRefs": entry.source_refs,
        "targetRefs": entry.refs,
        "translation": entry.row.source,
    }


def target_record(corpus_id: str, entry: NamedRow, draft: "Draft", lists_alignment: bool) -> dict[str, Any]:
    """Returns a row of pretranslate.trg.json. Its tokens are what white space separates."""
    confidence = float(f"{draft.confidence:.4g}")
    links: Sequence[tuple[int, int]] = draft.alignment if lists_alignment else ()
    return {
        **source_record(corpus_id, entry),
        "translation": draft.text,
        "confidence": confidence,
        "sequenceConfidence": confidence,
        "sourceTokens": entry.row.source.split() if lists_alignment else [],
        "translationTokens": draft.text.split() if lists_alignment else [],
        "alignment": " ".join(f"{source}-{target}" for source, target in links),
    }
