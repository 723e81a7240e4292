"""Verse references, the passages at them, and `Bible`, which each format of scripture implements."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from machine.scripture import ENGLISH_VERSIFICATION, VerseRef, Versification, book_number_to_id

Role = Literal["book", "chapter", "verse", "paragraph", "cell", "text", "aside", "note", "mark"]


class Place(NamedTuple):
    """A reference to a verse, or to a heading after it. Headings before a chapter's first verse follow verse 0."""

    book: int
    chapter: int
    verse: int
    heading: str = ""  # Its marker and its count among those after this verse, as in "s 2". A verse has "".

    @classmethod
    def of(cls, reference: VerseRef) -> "Place":
        return cls(reference.book_num, reference.chapter_num, reference.verse_num)

    def __str__(self) -> str:
        return f"{book_number_to_id(self.book)} {self.chapter}:{self.verse}"


@dataclasses.dataclass(frozen=True, slots=True)
class Passage:
    """A verse, a range of verses or a heading. Any paragraph or table cell outside the verses counts as a heading."""

    places: tuple[Place, ...]
    text: str
    file: str
    line: int
    number: int = 0  # Its index among the passages of its book.
    path: str = ""  # For a heading, what Serval writes after the verse's reference: `/2:s`.
    breaks: tuple[int, ...] = ()  # Where in the text a new paragraph, line of poetry or cell begins.
    segments: tuple[str, ...] = ()  # If it has a part of a verse, as `7a` is: the letter for each of its places, or "".
    is_machine_draft: bool = False  # A remark in its chapter says so.


class Piece(NamedTuple):
    """A marker or a run of text in a book.

    Notes, figures and their like are made of `aside`s, but for their prose, which is a `note`. A `mark` is any other
    token that is neither text nor a character style, such as a milestone.
    """

    role: Role
    usfm: str
    marker: str = ""  # Or a chapter's number.
    passage: int = -1  # The number of the passage that it lies in.
    offset: int = 0  # Where it starts in that passage's text.
    styles: tuple[str, ...] = ()  # The character styles of a text, outermost first.
    raw: str = ""  # The file's own characters, from here to the next piece.


class Book(NamedTuple):
    """A book's translatable passages, and the pieces from which its USFM can be written again."""

    passages: Sequence[Passage] = ()
    pieces: Sequence[Piece] = ()


class KeyTerm(NamedTuple):
    """An entry of Paratext's list of biblical terms, as one project writes it."""

    is_name: bool
    renderings: Sequence[str]  # Those that the team has approved. A `*` stands for any letters.
    glosses: Sequence[str]  # Paratext's own, for a term with no rendering in one of a few major languages.
    references: Sequence[VerseRef]

    def places(self) -> list[Place]:
        """Returns the verses that have it, in the Original versification."""
        # The lists are in that versification already, but sil-machine converts them as if from the English one.
        return [Place.of(verse.to_versification(ENGLISH_VERSIFICATION)) for verse in self.references]


class Bible(Protocol):
    """A translation of scripture. Books are identified by number, and one that is not among `books` is empty."""

    name: str  # Its path.
    title: str  # What its team calls it.
    versification: Versification
    normalisation: str  # NFC or NFD, if it states one.

    @property
    def language(self) -> str:
        """Its tag, if it states one."""

    @property
    def books(self) -> Sequence[int]: ...

    def passages(self, book: int) -> Sequence[Passage]: ...

    def read(self, book: int) -> Book: ...

    def key_terms(self) -> Mapping[str, KeyTerm]:
        """Returns the terms that have renderings or glosses, by their ids."""

    def has_renderings(self) -> bool:
        """Whether it may have any. Unlike `key_terms`, this is quick."""

    def file_name(self, book: int) -> str: ...
