"""Parts the rows into those to train on and whole chapters to hold out, and keeps that split for a run's life."""

import itertools
import logging
import os
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from nmt_jax.config.keys import Settings
from nmt_jax.corpora.verses.usfm import ELLIPSES
from nmt_jax.data import near_copies
from nmt_jax.errors import UserError, argument
from nmt_jax.scripture.job import MAX_HELD_OUT
from nmt_jax.scripture.outputs import SPLIT_FILES, Outputs
from nmt_jax.scripture.prepare import Pair, PreparedJob, aligned_files, as_lines
from nmt_jax.scripture.selection import NamedRow

log = logging.getLogger(__name__)

_FEWEST_PASSAGES = 6  # That are held out. A chapter that is more than this share of them is cut.


class Split(NamedTuple):
    """The pairs of a job, by their use. Those that repeat a held-out source are in none."""

    train: Sequence[Pair]
    held_out: Sequence[Pair]
    unused: Sequence[Pair]  # Their sides do not match.

    @classmethod
    def choose(cls, prepared: PreparedJob) -> "Split":
        held_out = _choose_held_out(prepared.usable, prepared.job.max_held_out, prepared.job.seed)
        sources = {source for source, _ in held_out}
        train = [pair for pair in (*as_lines(map(_pair, prepared.usable)), *prepared.terms) if pair[0] not in sources]
        return cls(_without_near_copies(train, sources), held_out, as_lines(map(_pair, prepared.unusable)))

    @classmethod
    def read(cls, outputs: Outputs, prepared: PreparedJob) -> "Split | None":
        """Returns the split of the run that has begun, unless it was removed. Refuses one of other text."""
        if not outputs.path(SPLIT_FILES["train"][0]).exists():
            return None

        def pairs(part: str) -> list[Pair]:
            files = [outputs.path(name) for name in SPLIT_FILES[part]]
            sides: Iterable[list[str]] = (
                file.read_bytes().decode().split("\n")[:-1] if file.exists() else [] for file in files
            )
            return list(zip(*sides, strict=False))

        train, dev, unused = map(pairs, ("train", "dev", "unused"))
        stored = cls(train, [] if set(dev) <= set(train) else dev, unused)
        # Release 0.1.0 joined the parts of a verse, such as 7a and 7b.
        for rows in (map(_pair, prepared.rows), _whole_verses(prepared.rows)):
            if stored._is_of(as_lines([*rows, *prepared.terms]), as_lines(map(_pair, prepared.unusable))):
                return stored
        raise UserError(
            f"The verses to learn from have changed since the model in {outputs.folder} was trained. Add "
            f"{argument('overwrite', True)} to train afresh, or give another {argument('workdir')}. Drafts that you "
            "have corrected stay."
        )

    def write(self, outputs: Outputs) -> None:
        dev = self.held_out or self.train[:MAX_HELD_OUT]  # With none to spare, it validates on what it learns.
        parts = {"train": self.train, "dev": dev, "unused": self.unused}
        outputs.write({k: v for part in parts for k, v in aligned_files(SPLIT_FILES[part], parts[part]).items()})

    def _is_of(self, pairs: Sequence[Pair], unusable: Sequence[Pair]) -> bool:
        """Whether these are its pairs, but for those that are of no use, and copies of a held-out source."""
        ignored = {*unusable, *self.unused, *(pair for pair in self.train if set(pair) & set(ELLIPSES))}
        present = set(pairs).intersection(self.held_out)
        keys = near_copies.near_copy_keys([source for source, _ in present] or [""])

        def others(some: Sequence[Pair]) -> set[Pair]:
            is_copy = near_copies.is_among(near_copies.near_copy_keys([source for source, _ in some] or [""]), keys)
            return set(itertools.compress(some, ~is_copy)) - ignored

        return others(pairs) == others([*self.train, *self.held_out])


def corpus_settings(outputs: Outputs) -> Settings:
    """Returns the config keys that name the files of a split."""
    train, dev = (",".join(os.fspath(outputs.path(name)) for name in SPLIT_FILES[part]) for part in ("train", "dev"))
    return {"data.train": (train,), "data.dev": (dev,), "data.drop_dev_overlap": False}


def _pair(entry: NamedRow) -> Pair:
    return entry.row.source, entry.row.target


def _whole_verses(rows: Sequence[NamedRow]) -> Iterator[Pair]:
    source, target = "", ""
    for entry, following in zip(rows, [*rows[1:], None], strict=True):
        source, target = f"{source} {entry.row.source}".lstrip(), f"{target} {entry.row.target}".lstrip()
        if not (
            following and entry.row.segment_at(entry.row.places[-1]) and following.row.places[0] == entry.row.places[-1]
        ):
            yield source, target
            source, target = "", ""


def _choose_held_out(rows: Sequence[NamedRow], limit: int, seed: int) -> list[Pair]:
    """Returns one row in twenty, up to `limit`, as chapters from all over the text, and with no source twice.

    Single verses would be too easy, for the model would have seen their names and their story.
    """
    distinct = list({entry.row.source: entry for entry in rows}.values())
    count = min(limit, max(1, len(distinct) // 20)) if len(distinct) > 1 else 0
    if not count:
        return []
    size, passages = max(1, count // _FEWEST_PASSAGES), []
    for _, group in itertools.groupby(distinct, lambda entry: (entry.text_id, entry.chapter)):
        chapter = list(group)
        passages += [chapter[start : start + size] for start in range(0, len(chapter), size)]
    rng, chosen = random.Random(seed), list[NamedRow]()
    strata = min(len(passages), max(1, round(count * len(passages) / len(distinct))))
    for stratum in rng.sample(range(strata), strata):
        chosen += passages[rng.randrange(stratum * len(passages) // strata, (stratum + 1) * len(passages) // strata)]
    for passage in rng.sample(passages, len(passages)):  # Short chapters have left room.
        if len(chosen) < count and passage[0] not in chosen:
            chosen += passage
    return as_lines(map(_pair, chosen[:count]))


def _without_near_copies(pairs: list[Pair], held_out_sources: Iterable[str]) -> list[Pair]:
    """Drops verses that repeat a held-out one with other numbers, as in Numbers 7. They would inflate the scores."""
    if not (pairs and (held_out := sorted(held_out_sources))):
        return pairs
    keys = near_copies.near_copy_keys([source for source, _ in pairs])
    is_copy = near_copies.is_among(keys, near_copies.near_copy_keys(held_out))
    if not is_copy.any() or 2 * is_copy.sum() > len(pairs):  # Training warns of copies that are too many to leave out.
        return pairs
    log.info("%d verse(s) nearly repeat one that is held out, and are not trained on.", is_copy.sum())
    return list(itertools.compress(pairs, ~is_copy))
