"""Files whose untranslated entries are filled in place. Every other byte of them stays as it is."""

from collections.abc import Callable

from nmt_jax.corpora.po import SUFFIXES as _OF_PO
from nmt_jax.corpora.xliff import SUFFIXES as _OF_XLIFF
from nmt_jax.inference.catalogues.base import Catalogue
from nmt_jax.inference.catalogues.po import PoCatalogue
from nmt_jax.inference.catalogues.xliff import XliffCatalogue
from nmt_jax.io import paths

__all__ = ["Catalogue", "kind_of"]


def kind_of(name: str) -> Callable[[str, str], Catalogue] | None:
    """What opens it, given its name and an encoding."""
    suffix = paths.plain_name(name).suffix
    if suffix in _OF_PO:
        return PoCatalogue
    return XliffCatalogue if suffix in _OF_XLIFF else None
