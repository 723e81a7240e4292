"""Files that are translated in place, such as PO and XLIFF. Only their text changes.

`base` has the `Document` interface, `formats` the table of formats, and `job` the way from one file to another.
"""

from nmt_jax.documents.base import BilingualDocument, Document, Segment
from nmt_jax.documents.formats import DocumentFormat, format_for_name
from nmt_jax.documents.job import DocumentJob, DocumentResult, translate_document

__all__ = [
    "BilingualDocument",
    "Document",
    "DocumentFormat",
    "DocumentJob",
    "DocumentResult",
    "Segment",
    "format_for_name",
    "translate_document",
]
