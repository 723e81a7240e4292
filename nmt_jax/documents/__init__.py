"""Files whose untranslated entries are filled in place. Every other byte of them stays as it is."""

from collections.abc import Callable

from nmt_jax.corpora.po import SUFFIXES as _OF_PO
from nmt_jax.corpora.xliff import SUFFIXES as _OF_XLIFF
from nmt_jax.documents.base import Document
from nmt_jax.documents.formats import DocumentFormat, format_for_name
from nmt_jax.documents.po import PoDocument
from nmt_jax.documents.xliff import XliffDocument
from nmt_jax.io import paths

__all__ = ["Document", "DocumentFormat", "document_class_for", "format_for_name"]


def document_class_for(name: str) -> Callable[[str, str], Document] | None:
    """What opens it, given its name and an encoding."""
    suffix = paths.plain_name(name).suffix
    if suffix in _OF_PO:
        return PoDocument
    return XliffDocument if suffix in _OF_XLIFF else None
