"""Two Paratext projects, or a project and an eBible extract, as a corpus of their verses."""

import dataclasses
from collections.abc import Iterator, Sequence

from nmt_jax.corpora.base import ReadOptions
from nmt_jax.corpora.verses.aligning import align_books
from nmt_jax.corpora.verses.ebible import Extract
from nmt_jax.corpora.verses.paratext import Paratext
from nmt_jax.records import SOURCE, TARGET, Example


@dataclasses.dataclass(frozen=True)
class Verses:
    names: Sequence[str]
    are_projects: Sequence[bool]
    options: ReadOptions

    def __iter__(self) -> Iterator[Example]:
        source, target = (
            Paratext(name) if is_project else Extract(name, encoding=self.options.encoding)
            for name, is_project in zip(self.names, self.are_projects, strict=True)
        )
        for row in align_books(source, target):
            if not row.is_heading and (row.source or row.target):
                first = (row.sources if row.source else row.targets)[0]
                yield Example({SOURCE: row.source, TARGET: row.target}, first.file, first.line)
