"""The common strings, with no list given beforehand.

A prefix tree over the strings themselves needs a stage for each byte. This one is over their hashes:

1. Narrow. Count rows by a hash of the string, then the fullest cells by its length and more of the hash.
   A cell's *path* is the number that these digits spell, after the group.
2. Spell. Rows on a live path vote on each bit of their string. The hash tells whether the vote is right.
3. Confirm. Count the strings found, afresh, so that having been chosen doesn't bias their counts.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from edge_agent.core.errors import Reason, SitOut
from edge_agent.core.queries.bounding import uniform
from edge_agent.core.queries.findings import Finding
from edge_agent.core.queries.kind import Answer, Floats, Integers, Kind, Matches, Measure, Stage, Totals
from edge_agent.core.queries.strings import Strings, count_strings, hash_strings
from edge_agent.core.randomness import Entropy

BUCKETS = 2048
# Without noise a further stage costs no budget, and keeps two rare strings from passing for a shared one.
EXACT_BRANCHES = 256
# Noise lifts a string that one device holds this far about once in 50 million times.
CERTAIN_DEVIATIONS = 5.5
_PROMISING_DEVIATIONS = 2.0
_DOUBTFUL_BITS = 6
_SPELLINGS = 2
# A vote is spread over hundreds of bits, so it needs finer steps than a count.
_SPELLING_STEPS = 4


class HeavyHitters(Kind):
    def __init__(self, stage: Stage) -> None:
        super().__init__(stage)
        self._radices = [BUCKETS, 2 * self.query.max_length, *([] if stage.noised else [EXACT_BRANCHES])]
        self.stages = len(self._radices) + 2
        self._is_spelling = stage.index == self.stages - 2
        self._is_confirming = stage.index == self.stages - 1
        self._live = np.array(stage.live if stage.index else range(self.groups), np.int64)
        self._most_live = 2 * self.query.top + 4

    def subject(self) -> str:
        return f"Commonest values of {self.query.column}, of up to {self.query.max_length} bytes"

    def is_valid(self) -> bool:
        live, strings = self.stage.live, self.stage.strings
        if self.stage.index == 0:
            return super().is_valid()
        if not 0 < len(live) <= self.groups * self._most_live * (_SPELLINGS if self._is_confirming else 1):
            return False
        if self._is_confirming:  # Here `live` holds each string's group.
            fit = all(len(text.encode(errors="replace")) <= self.query.max_length for text in strings)
            return fit and len(strings) == len(live) and all(0 <= group < self.groups for group in live)
        paths = self.groups * math.prod(self._radices[: self.stage.index])
        return not strings and list(live) == sorted(set(live)) and live[0] >= 0 and live[-1] < paths

    def measures(self) -> dict[str, Measure]:
        if self._is_spelling:
            size = 8 * int(self._lengths(self._live).sum())
            limit = _SPELLING_STEPS * self.bound.limit
            if self.bound.max_rows:  # Rounding moves each value by less than 1.
                return {"bits": Measure(size, limit + math.sqrt(size), limit, 1.0)}
            return {"bits": Measure(size, float(limit), None, 1.0)}
        size = len(self._live) * (1 if self._is_confirming else self._radices[self.stage.index])
        if self.bound.max_rows:
            return {"counts": self.bound.measure(size)}
        # Where every row counts, a large count could be one device's, so devices are counted too.
        return {"counts": self.bound.measure(size, 0.5), "holders": self.bound.measure(size, 0.5)}

    def tally(self, blocks: Iterable[Matches], entropy: Entropy) -> Answer:
        tallies, rows = np.zeros(next(iter(self.measures().values())).size, np.int64), 0
        add = self._spell if self._is_spelling else self._confirm if self._is_confirming else self._narrow
        for strings in map(count_strings, blocks):
            rows += int(strings.rows.sum())
            add(tallies, strings)
        if self._is_spelling:
            return {"bits": self._round_bits(tallies, rows, entropy)}
        counts = {"counts": self.bound.release(tallies, entropy, rows=rows)}
        return counts if self.bound.max_rows else counts | {"holders": np.sign(tallies) * self.bound.scale}

    def _paths(self, texts: Sequence[bytes], groups: Integers, depth: int) -> Integers:
        """-1 for a string that is too long."""
        hashes = hash_strings(texts, self.stage.seed)
        lengths = np.fromiter(map(len, texts), np.int64, len(texts))
        digits = (hashes % BUCKETS, 2 * (lengths - 1) + (hashes >> 16) % 2, (hashes >> 24) % EXACT_BRANCHES)
        paths = groups
        for radix, digit in zip(self._radices[:depth], digits, strict=False):
            paths = paths * radix + digit
        return np.where(lengths <= self.query.max_length, paths, -1)

    def _lengths(self, paths: Integers) -> Integers:
        return paths // math.prod(self._radices[2:]) % self._radices[1] // 2 + 1

    def _find(self, paths: Integers) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Which of these paths are live, and their places among the live."""
        places = np.minimum(np.searchsorted(self._live, paths), len(self._live) - 1)
        found = np.flatnonzero(self._live[places] == paths)
        return found, places[found]

    def _narrow(self, counts: Integers, strings: Strings) -> None:
        radix = self._radices[self.stage.index]
        parents, digits = np.divmod(self._paths(strings.texts, strings.groups, self.stage.index + 1), radix)
        found, places = self._find(parents)
        np.add.at(counts, places * radix + digits[found], strings.rows[found])

    def _spell(self, votes: Integers, strings: Strings) -> None:
        """Every row's vote has the same norm, so short strings are heard more clearly than long ones."""
        ends = 8 * np.cumsum(self._lengths(self._live))
        found, places = self._find(self._paths(strings.texts, strings.groups, len(self._radices)))
        for index, end in zip(found, ends[places], strict=True):
            signs = 2 * np.unpackbits(np.frombuffer(strings.texts[index], np.uint8)).astype(np.int64) - 1
            strength = int(_SPELLING_STEPS * self.bound.limit / math.sqrt(len(signs)))
            votes[end - len(signs) : end] += signs * strings.rows[index] * max(1, strength)

    def _round_bits(self, votes: Integers, rows: int, entropy: Entropy) -> Integers:
        if not self.bound.max_rows:
            if np.abs(votes).max() >= 1 << 46:
                raise SitOut(Reason.NO_RESOURCES, "The dataset has too many rows to add up. Remove old ones.")
            return votes
        return np.floor(votes / max(rows, self.bound.max_rows) + uniform(entropy, len(votes))).astype(
            np.int64
        )

    def _confirm(self, counts: Integers, strings: Strings) -> None:
        wanted = zip(
            self.stage.live, (text.encode(errors="replace") for text in self.stage.strings), strict=True
        )
        places = {key: place for place, key in enumerate(wanted)}
        for group, text, rows in zip(strings.groups.tolist(), strings.texts, strings.rows, strict=True):
            if (group, text) in places:
                counts[places[group, text]] += rows

    def advance(self, totals: Totals) -> Stage | None:
        if self._is_confirming:
            return None
        live, strings = self._read_spellings(totals) if self._is_spelling else (self._fullest(totals), [])
        if not live:
            return None
        return replace(self.stage, index=self.stage.index + 1, live=tuple(live), strings=tuple(strings))

    def _shared(self, totals: Totals, deviations: float) -> NDArray[np.intp]:
        """The cells that more than one device filled, fullest first."""
        evidence = totals.get("holders", totals["counts"])
        shared = np.flatnonzero(
            evidence.values > (self.bound.max_rows or 1) + deviations * evidence.deviation
        )
        return shared[np.argsort(-totals["counts"].integers[shared], kind="stable")]

    def _fullest(self, totals: Totals) -> list[int]:
        radix = self._radices[self.stage.index]
        places, digits = np.divmod(self._shared(totals, _PROMISING_DEVIATIONS), radix)
        paths = self._live[places] * radix + digits
        groups = paths // math.prod(self._radices[: self.stage.index + 1])
        kept = [paths[groups == group][: self._most_live] for group in range(self.groups)]
        return sorted(np.concatenate(kept).tolist())

    def _read_spellings(self, totals: Totals) -> tuple[list[int], list[str]]:
        ballots = np.split(totals["bits"].values, 8 * np.cumsum(self._lengths(self._live))[:-1])
        found = [
            (path // math.prod(self._radices), text)
            for path, votes in zip(self.stage.live, ballots, strict=True)
            for text in islice(self._spellings(path, votes), _SPELLINGS)
        ]
        return [group for group, _ in found], [text for _, text in found]

    def _spellings(self, path: int, votes: Floats) -> Iterator[str]:
        """Chase decoding: flips the least certain bits, likeliest first, until the hash fits the path."""
        doubtful = np.argsort(np.abs(votes), kind="stable")[: _DOUBTFUL_BITS if self.stage.noised else 0]
        flips = (np.arange(1 << len(doubtful))[:, None] >> np.arange(len(doubtful))) % 2 == 1
        bits = np.tile(votes > 0, (len(flips), 1))
        bits[:, doubtful] ^= flips[np.argsort(flips @ np.abs(votes[doubtful]), kind="stable")]
        texts = [row.tobytes() for row in np.packbits(bits, axis=1)]
        groups = np.full(len(texts), path // math.prod(self._radices))
        for index in np.flatnonzero(self._paths(texts, groups, len(self._radices)) == path):
            text = texts[index].decode(errors="ignore")
            if text.encode() == texts[index]:
                yield text

    def conclude(self, totals: Totals, group: int) -> Finding:
        shared = self._shared(totals, CERTAIN_DEVIATIONS).tolist() if self._is_confirming else []
        places = [place for place in shared if self.stage.live[place] == group][: self.query.top]
        figures = [totals["counts"].count(self.stage.strings[place], place) for place in places]
        named = {"strings": [f.label for f in figures], "counts": [f.value for f in figures]}
        note = "Rarer strings are hidden by noise." if self.stage.noised else ""
        return Finding(
            figures, named, f"A string that one device alone holds is never listed. {note}".strip()
        )

    def devices_needed(self, deviation: float) -> float:
        return 1 + CERTAIN_DEVIATIONS * deviation * (1 if self.bound.max_rows else math.sqrt(2))
