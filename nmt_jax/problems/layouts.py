"""Readers of the published sets that have a layout of their own."""

import html
import itertools
import re
import tarfile
from collections.abc import Iterator

from nmt_jax.corpora import CorpusSpec, Record, jsonl
from nmt_jax.errors import UserError
from nmt_jax.io import paths, reading

_SENTIMENTS = ("very negative", "negative", "neutral", "positive", "very positive")
_BRACKETS = {"-LRB-": "(", "-RRB-": ")"}
_OPINIONS = {"neg": "negative", "pos": "positive"}


def iwslt(spec: CorpusSpec) -> Iterator[Record]:
    """Reads IWSLT. In training text, a line with a tag describes a talk. In other splits, a `seg` is a sentence."""

    def sentences(name: str) -> Iterator[tuple[int, str]]:
        for number, line in enumerate(reading.read_lines(name), 1):
            if segment := re.fullmatch(r"\s*<seg\b[^>]*>(.*)</seg>\s*", line):
                yield number, html.unescape(segment[1]).strip()
            elif not (name.endswith(".xml") or re.match(r"\s*</?[a-z]+[ >]", line)):
                yield number, line.strip()

    source, target = spec.files
    for first, second in itertools.zip_longest(sentences(source), sentences(target)):
        if first and second:
            yield Record([first[1], second[1]], source, first[0])
        elif (first or second)[1]:
            raise UserError(f"{source} and {target} have different numbers of sentences. Fetch both again.")


def treebank(spec: CorpusSpec) -> Iterator[Record]:
    """Reads SST, which has a tree on each line, as in `(3 (2 It) (4 works))`. The root has the sentence's label."""
    name = spec.location
    for number, line in enumerate(reading.read_lines(name), 1):
        root = re.match(r"\s*\(([0-4]) ", line)
        if not root and line.strip():
            raise UserError(f"{name}, line {number}: this is no sentiment tree. Give the files of SST's trees.")
        words = (_BRACKETS.get(word, word) for word in re.findall(r"\([0-4] ([^()]+)\)", line))
        yield Record([" ".join(words), _SENTIMENTS[int(root[1])] if root else ""], name, number)


def trec(spec: CorpusSpec) -> Iterator[Record]:
    """Reads TREC, where a line is `CLASS:subclass question`. One byte of the training file is Latin-1."""
    name = spec.location
    with reading.open_bytes(name) as stream:
        for number, line in enumerate(stream, 1):
            label, _, question = line.decode("latin-1").strip().partition(" ")
            if label and ":" not in label:
                raise UserError(f"{name}, line {number}: it starts with no class, such as NUM:date. Give TREC's file.")
            yield Record([question, label.partition(":")[0]], name, number)


def snli(spec: CorpusSpec) -> Iterator[Record]:
    """Reads SNLI, where a pair on which the annotators disagree has the label `-`."""
    for record in jsonl.read_fields(spec.location, ("sentence1", "sentence2", "gold_label"), "utf-8"):
        yield record._replace(fault="no_label") if record.cells[-1] == "-" else record


def imdb(spec: CorpusSpec) -> Iterator[Record]:
    """Reads a split's folder of IMDb, in the archive or unpacked. Each review is a file under `neg` or `pos`."""
    name = spec.location
    reviews = sorted(_reviews(*paths.split_member(name)))
    if not reviews:
        raise UserError(f"{name} has no reviews in folders named neg and pos. Give aclImdb_v1.tar.gz, or its content.")
    for number, (path, content) in enumerate(reviews, 1):
        text = re.sub(r"(<br />)+", " ", content.decode(errors="replace"))
        yield Record([text, _OPINIONS[path.partition("/")[0]]], name, number)


def _reviews(outer: str, split: str) -> Iterator[tuple[str, bytes]]:
    """Yields the path and the content of each review in the folder `outer`, or under `split` in that archive."""
    if not split:
        for opinion in _OPINIONS:
            for file in paths.path(outer).glob(f"{opinion}/*.txt"):
                yield f"{opinion}/{file.name}", file.read_bytes()
        return
    with reading.open_archive(outer) as stream, tarfile.open(fileobj=stream, mode="r|*") as archive:
        for entry in archive:
            path = entry.name.removeprefix("./").removeprefix(f"{split}/")
            if re.fullmatch(r"(neg|pos)/[^/]+\.txt", path) and (content := archive.extractfile(entry)):
                yield path, content.read()
