"""The types that all readers share."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal, NamedTuple, Protocol

from nmt_jax.config.schema import DataConfig
from nmt_jax.records import Example


@dataclasses.dataclass(frozen=True)
class ReadOptions:
    """How to read a corpus.

    Its `repr` is part of the cache key of prepared data, so a change of fields has every cached corpus prepared again.
    """

    source_lang: str = ""
    target_lang: str = ""
    encoding: str = "utf-8"
    task: str = ""  # For the caller, which picks a `Task` by it. No reader looks at it.
    fields: tuple[str, ...] = ()  # The columns that `read_records` takes, by title or number.
    tokenizer: str = ""  # For the `Task`, which splits texts into words with it. No reader looks at it.
    multilingual: bool = False  # Whether each example needs its direction.
    columns: tuple[str, ...] = ()  # The source and target columns that `read_pairs` takes, by title or number.
    is_glossary: bool = False  # A glossary's further cells are notes, and no argument sets its columns or encoding.

    @property
    def text_encoding(self) -> str:
        """The encoding to pass to `io.reading`. It is empty for a glossary, whose encoding the user cannot set."""
        return "" if self.is_glossary else self.encoding

    @classmethod
    def of(cls, data: DataConfig) -> "ReadOptions":
        """Returns the options that a config states."""
        return cls(
            source_lang=data.source_lang,
            target_lang=data.target_lang,
            encoding=data.encoding,
            task=data.task,
            fields=data.fields,
            tokenizer=data.tokenizer,
            multilingual=bool(data.directions),
            columns=data.columns,
        )


class Corpus(Protocol):
    """A stream of examples. It yields unusable ones too, so that the caller can count what it drops."""

    def __iter__(self) -> Iterator[Example]: ...


class Record(NamedTuple):
    """The requested fields of one row, from which a task makes an `Example`."""

    cells: Sequence[str | list[str]]  # A list is a text that is already split into words.
    file: str
    line: int
    fault: str = ""  # Why the row is unusable, as a key of `tally.REASONS`.


@dataclasses.dataclass(frozen=True)
class RecordLayout:
    """What a task expects of its records. It is all that the readers know of the task."""

    default_fields: tuple[str, ...]  # The columns to read unless `ReadOptions.fields` names others.
    field_counts: tuple[int, ...]  # How many fields a record may have.
    description: str  # A record in words, for error messages: "one or two strings and a label".
    # What a file of no known suffix holds: a table, a text on each line, or CoNLL columns. With "conll", a record is
    # a sentence, so a table that has a word on each row is grouped into sentences too.
    plain_file: Literal["table", "lines", "conll"] = "table"
    allows_word_lists: bool = True  # Whether a row from Python may give a field as a list of words.
    allows_integers: bool = False  # Whether a row from Python may give a field, such as a label, as an integer.

    def fields(self, options: ReadOptions) -> tuple[str, ...]:
        """Returns the columns to read."""
        return options.fields or self.default_fields


PAIR_LAYOUT = RecordLayout(("source", "target"), (2,), "two strings", allows_word_lists=False)


@dataclasses.dataclass(frozen=True)
class Format:
    """A format of corpus file. `formats.FORMATS` lists them all.

    Each function takes a file's name, which `io.reading` opens whether it is a path, a URL or an archive's member.
    """

    name: str
    suffixes: tuple[str, ...]  # In lower case, with the dot.
    read_pairs: Callable[[str, ReadOptions], Iterable[Example]]
    # For a format whose rows have named or numbered fields, which the tasks other than translation read.
    read_records: Callable[[str, ReadOptions, RecordLayout], Iterator[Record]] | None = None
    # For a translation memory: the source and target language in which a file is read, or "" for one not stated.
    read_languages: Callable[[str, ReadOptions], tuple[str, ...]] | None = None
    xml_root: str = ""  # The root element by which a `.xml` file is known to be in this format.
