"""The table of corpus formats."""

from nmt_jax.corpora import po, python_rows, xliff
from nmt_jax.corpora.base import Format
from nmt_jax.corpora.tmx import Tmx

FORMATS = (
    Format("TMX", (".tmx",), Tmx, read_languages=lambda name, options: Tmx(name, options).languages()),
    Format("XLIFF", xliff.SUFFIXES, xliff.Xliff, read_languages=lambda name, o: xliff.Xliff(name, o).languages()),
    Format("PO", po.SUFFIXES, po.Po, read_languages=lambda name, options: po.Po(name, options).languages()),
    python_rows.SAVED_LIST,
)


def for_suffix(suffix: str) -> Format | None:
    return next((file_format for file_format in FORMATS if suffix in file_format.suffixes), None)
