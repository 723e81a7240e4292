"""Makes the examples of a task from a corpus."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

from nmt_jax.corpora import Corpus, ReadOptions, open_corpus, split_files
from nmt_jax.corpora.base import Record
from nmt_jax.corpora.fields import read_records
from nmt_jax.corpora.fields.labels import with_checked_labels
from nmt_jax.errors import UserError
from nmt_jax.problems import word_tokenizers
from nmt_jax.records import SIDES, SOURCE, TARGET, Example
from nmt_jax.text import languages


def open_examples(name: str, options: ReadOptions) -> Corpus:
    if options.task in ("", "translation"):
        return open_corpus(name, options)
    if others := split_files(name)[1]:
        raise UserError(f"{name}: {min(others)} is for translation, and not for data.task={options.task}.")
    records = read_records(name, options)
    return of_records(with_checked_labels(records) if options.task == "classification" else records, options)


def of_records(records: Iterable[Record], options: ReadOptions) -> Iterator[Example]:
    tokenize = word_tokenizers.find(options.tokenizer)

    def words(cell: str | list[str]) -> list[str]:
        if isinstance(cell, str):
            return tokenize(cell)
        whole = word_tokenizers.whole_words(
            cell
        )  # A tokenizer may still respell each, as it will when the model is used.
        return ["".join(tokenize(word)) or word for word in whole] if options.tokenizer else whole

    def text(cell: str | list[str]) -> str:
        return cell.replace("\n", " ") if isinstance(cell, str) and not options.tokenizer else " ".join(words(cell))

    for (*texts, last), file, line, fault in records:
        if options.task == "language_model":
            found = {TARGET: text(last)}
        elif options.task == "classification":
            if isinstance(last, list):
                raise UserError(f"{file}, line {line}: the label is a list. Give each text one label.")
            parts = [text(cell).replace("\t", " ").strip() for cell in texts]
            found = {SOURCE: "\t".join(parts) if all(parts) else "", TARGET: " ".join(last.split())}
        elif options.task == "tagging":
            source, tags = words(texts[0]), last.split() if isinstance(last, str) else word_tokenizers.whole_words(last)
            if source and tags and (len(source) != len(tags) or "" in source or "" in tags):
                fault = fault or "tag_count"
            found = {SOURCE: " ".join(source), TARGET: " ".join(tags)}
        else:
            found = dict(zip(SIDES, map(str, (*texts, last)), strict=True))
        yield Example(found, file, line, fault)


def direction_of(pair: Sequence[str]) -> str:
    """`en:de`, however the two are spelt."""
    return ":".join(map(languages.standardize, pair))


def directed(corpus: Corpus, name: str, pair: Sequence[str]) -> Iterator[Example]:
    """Gives the languages `pair` to each example that has none."""
    direction = direction_of(pair) if all(pair) else ""
    for example in corpus:
        if not (example.direction or direction):
            raise UserError(f"{name}: a multilingual model needs its languages. Write them first, as in en:de:{name}.")
        yield example if example.direction else dataclasses.replace(example, direction=direction)
