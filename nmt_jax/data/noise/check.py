"""Tells, while a training corpus is read, whether it seems to need cleaning."""

import logging
from collections.abc import Sequence

from nmt_jax.corpora.checks import Row
from nmt_jax.records import Direction

log = logging.getLogger("nmt_jax.corpora.noise")  # Prepared data keeps the warnings on corpora, to repeat them.

_MIN_PAIRS, _MAX_PAIRS = 300, 1500  # More would delay the first step by over a second.
_MAX_CHARACTERS = 250_000
_RUN = 10  # Neighbours that are sampled together.
_WARNED_SHARE = 0.05


class NoiseCheck:
    """Keeps an even sample of one corpus, which it halves whenever it is too large."""

    def __init__(self, name: str, direction: Direction) -> None:
        self._name, self._direction = name, direction
        self._runs: list[Sequence[Row]] = []
        self._runs_seen, self._stride = 0, 1

    def look_at(self, rows: Sequence[Row]) -> None:
        """Takes the next chunk of the corpus."""
        for start in range(0, len(rows), _RUN):
            if self._runs_seen % self._stride == 0:
                self._runs.append(rows[start : start + _RUN])
            self._runs_seen += 1
            if len(self._runs) * _RUN > _MAX_PAIRS:
                self._runs, self._stride = self._runs[::2], 2 * self._stride

    def warn(self) -> None:
        characters = sum(len(row[0]) + len(row[1]) for run in self._runs for row in run)
        rows = [row for run in self._runs[:: 1 + characters // _MAX_CHARACTERS] for row in run]
        # Sums and other symbols are no prose, and a corpus of several directions has no one language.
        is_prose = 2 * sum(any(map(str.isalpha, row[0])) for row in rows) > len(rows)
        if len(rows) < _MIN_PAIRS or not is_prose or len({row[4] for row in rows}) > 1:
            return
        from nmt_jax.data.noise.detector import estimate_noise  # Its libraries are slow to import.

        direction = Direction.parse(rows[0][4]) if rows[0][4] else self._direction
        shares = estimate_noise([row[0] for row in rows], [row[1] for row in rows], direction)
        if _WARNED_SHARE <= (total := sum(shares.values())) < 0.9:  # A corpus that is all alike is what its user wants.
            commonest = sorted((reason for reason in shares if shares[reason] >= 0.01), key=shares.__getitem__)[::-1]
            listing = ", ".join(f"{shares[reason]:.0%} {reason.replace('_', ' ')}" for reason in commonest)
            log.warning(
                f"{self._name}: about {total:.0%} of a sample of {len(rows):,} pairs look like noise ({listing}). "
                "`nmt-jax clean` takes it out, which usually gives a better model."
            )
