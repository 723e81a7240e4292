"""The stage that translates a text into a corpus of pairs. It works in parts, so that it can stop and go on."""

import dataclasses
import itertools
import json
import logging
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from etils import epath

from nmt_jax.inference import notices
from nmt_jax.inference.pipeline import TranslateOptions
from nmt_jax.inference.request import requests_from
from nmt_jax.inference.translator import Result, Translator
from nmt_jax.io import folders, writing
from nmt_jax.parallel import hosts
from nmt_jax.records import SOURCE, TARGET
from nmt_jax.workflows import monolingual

log = logging.getLogger(__name__)

_FIRST_LINES, _MOST_LINES = 512, 32_768  # That are translated at a time.
_WINDOW_SECONDS = 30
_SAVE_SECONDS = 60
_PART = re.compile(r"part-(\d+)-(\d+)\.jsonl")  # With its first line, and the one after its last.


class Translated(NamedTuple):
    """What has become of a text's lines."""

    pairs: int
    flawed: int  # Their translations were left out.
    untranslated: int  # There was no time for them.
    target_bytes: int

    def summary(self) -> str:
        parts = [f"Made {self.pairs:,} pairs."]
        if self.flawed:
            parts.append(f"Left out {self.flawed:,} whose translation is empty or flawed.")
        if self.untranslated:
            parts.append(
                f"There was no time for the other {self.untranslated:,} lines: raise train.minutes to use them."
            )
        return " ".join(parts)


@dataclasses.dataclass(frozen=True)
class TranslationJob:
    """Translates the `count` lines that `monolingual.copy` has written to `text`, into the JSON Lines file `corpus`."""

    text: epath.Path
    count: int
    corpus: epath.Path
    translation_side: str  # The side of a pair that a translation becomes.
    flaws: frozenset[str] = frozenset()  # The kinds of issue for which a translation is left out.

    def run(self, translator: Translator, options: TranslateOptions, deadline: float | None) -> Translated:
        """Goes on from the parts that exist, until all lines are done or it is `deadline`. Every host calls it."""
        done = saved = hosts.from_primary(lambda: max(self._parts(), default=(0, 0))[1])
        if done:
            log.info("Going on from line %s.", f"{done + 1:,}")
        pending, saved_at = list[bytes](), time.monotonic()
        windows = hosts.stream_from_primary(lambda: self._windows(saved, deadline))
        try:
            for lines in windows:
                with notices.silenced():
                    results = list(translator.stream(requests_from(lines, start=done + 1), options))
                pending, done = [*pending, b"".join(self._rows(results))], done + len(lines)
                if time.monotonic() > saved_at + _SAVE_SECONDS:
                    self._save_part(saved, done, pending)
                    pending, saved, saved_at = [], done, time.monotonic()
                    log.info("Translated %s of %s lines.", f"{done:,}", f"{self.count:,}")
        finally:
            self._save_part(saved, done, pending)
        return Translated(*hosts.from_primary(lambda: self._join_parts(done)))

    def clean_up(self) -> None:
        """Removes what the corpus has made redundant. Call it once the stage is recorded as done."""
        hosts.from_primary(lambda: folders.remove_files(self.text.parent, [self.text.name, *self._parts().values()]))

    def _windows(self, start: int, deadline: float | None) -> Iterator[list[str]]:
        """Yields as many lines at a time as take a short while, by the pace of the last."""
        lines, size = itertools.islice(monolingual.read_copy(self.text), start, None), _FIRST_LINES
        if start and deadline is not None and time.monotonic() > deadline:
            return
        while window := list(itertools.islice(lines, size)):
            began = time.monotonic()
            yield window
            now = time.monotonic()
            if (seconds := min(_WINDOW_SECONDS, deadline - now) if deadline is not None else _WINDOW_SECONDS) <= 0:
                return
            size = min(_MOST_LINES, max(_FIRST_LINES // 4, int(seconds * len(window) / max(1e-3, now - began))))

    def _rows(self, results: Iterable[Result]) -> Iterator[bytes]:
        for request, (best, *_) in results:
            if best.text.strip() and self.flaws.isdisjoint(issue.kind for issue in best.issues):
                pair = {SOURCE: request.text, TARGET: request.text, self.translation_side: best.text}
                yield writing.json_bytes(pair, indent=None)

    def _save_part(self, start: int, end: int, contents: Sequence[bytes]) -> None:
        if end > start and hosts.is_primary():
            writing.write_bytes(self.text.parent / f"part-{start}-{end}.jsonl", b"".join(contents))

    def _parts(self) -> dict[tuple[int, int], str]:
        """Returns the name of each part, by its range of lines."""
        matches = (_PART.fullmatch(entry.name) for entry in folders.entries_of(self.text.parent))
        return dict(sorted(((int(match[1]), int(match[2])), match[0]) for match in matches if match))

    def _join_parts(self, done: int) -> Translated:
        pairs = target_bytes = 0
        with writing.replacing(self.corpus) as corpus:
            for name in self._parts().values():
                with (self.text.parent / name).open("rb") as part:
                    for row in part:
                        corpus.write(row)
                        pairs, target_bytes = pairs + 1, target_bytes + len(json.loads(row)[TARGET].encode())
        return Translated(pairs, done - pairs, self.count - done, target_bytes)
