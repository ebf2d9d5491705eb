"""Computes which rows of which partitions make each batch. Nothing is read here.

An epoch goes in rounds. A round takes the next rows of every partition, equally many of each, and
lists them partition by partition. That list is cut into steps, and each step among the ranks, so
a batch falls on the same partitions in every round.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stifel_factory.streaming.order import Place, too_few_rows


class Span(NamedTuple):
    """Rows of one partition."""

    partition: int
    start: int
    stop: int


class Cut(NamedTuple):
    """One step. Rows are counted from the start of the epoch."""

    rounds: Sequence[range]
    step: range
    batch: range

    @property
    def after(self) -> Place:
        last, row = self.rounds[-1], self.step.stop
        return (row, row, row) if row == last.stop else (row, last.start, last.stop)


@dataclass(frozen=True)
class Rounds:
    rows: int
    partitions: int
    batch_size: int
    ranks: int
    steps_a_round: int

    def cuts(self, start: Place, rank: int) -> Iterator[Cut]:
        row, rounds = start[0], list[range]()
        for current in self._rounds(start):
            rounds = [*rounds[-1:], current]
            edges = self._batch_edges(current)
            for first in range(0, len(edges) - 1, self.ranks):
                step = range(row, edges[first + self.ranks])
                if len(step) < self.ranks:
                    continue  # read before the position, or too few left of it to stand alone
                batch = range(edges[first + rank], edges[first + rank + 1])
                if row != edges[first]:  # the position was saved under other arguments
                    batch = step[
                        len(step) * rank // self.ranks : len(step) * (rank + 1) // self.ranks
                    ]
                yield Cut(rounds, step, batch)
                row = step.stop
        if row < self.rows:
            raise too_few_rows(self.rows - row, self.ranks)

    def step_count(self, start: Place) -> int:
        row, _, round_stop = start
        steps = self._steps_left_in_round(start)
        if round_stop < self.rows:
            later_rounds = (self.rows - round_stop - self.partitions) // self._round_rows + 1
            steps += later_rounds * self.steps_a_round
        if not steps:
            raise too_few_rows(self.rows - row, self.ranks)
        return steps

    def spans(self, rounds: Sequence[range], rows: range) -> Iterator[Span]:
        """Find the partitions' rows that make up these `rows` of the epoch."""
        for current in rounds:
            row, stop = max(rows.start, current.start), min(rows.stop, current.stop)
            while row < stop:
                partition = self._partition_at(current, row)
                length = min(stop, self._edge(current, partition + 1)) - row
                first = self.rows_read(partition, (row, current.start, current.stop))
                yield Span(partition, first, first + length)
                row += length

    def rows_read(self, partition: int, place: Place) -> int:
        row, current = place[0], range(*place[1:])
        begin, end = self._edge(current, partition), self._edge(current, partition + 1)
        return share(current.start, partition, self.partitions) + min(max(row, begin), end) - begin

    def partitions_of(self, rank: int, start: Place, turns: range) -> list[int]:
        """The partitions from which a reader's batches come in whole rounds."""
        steps, before = self.steps_a_round, self._steps_left_in_round(start)
        batches = {(turn - before) % steps * self.ranks + rank for turn in turns[:steps]}
        width = self.partitions // (steps * self.ranks)
        return [batch * width + offset for batch in sorted(batches) for offset in range(width)]

    @property
    def _round_rows(self) -> int:
        return self.batch_size * self.ranks * self.steps_a_round

    def _rounds(self, start: Place) -> Iterator[range]:
        _, round_start, row = start
        if round_start < row:
            yield range(round_start, row)
        # A row for each partition is held back, so that no batch of the last round is empty.
        while self.rows - row >= self._round_rows + self.partitions:
            yield range(row, row := row + self._round_rows)
        if row < self.rows:
            yield range(row, self.rows)

    def _batch_edges(self, current: range) -> list[int]:
        steps = self.steps_a_round
        if len(current) >= self._round_rows + self.partitions:  # begun with larger batches
            steps = (len(current) - self.ranks) // (self.batch_size * self.ranks) + 1
        batches = steps * self.ranks
        return [current.start + len(current) * batch // batches for batch in range(batches + 1)]

    def _steps_left_in_round(self, start: Place) -> int:
        step_stops = self._batch_edges(range(*start[1:]))[self.ranks :: self.ranks]
        return sum(stop - start[0] >= self.ranks for stop in step_stops)

    def _partition_at(self, current: range, row: int) -> int:
        return bisect_right(range(self.partitions), row, key=lambda p: self._edge(current, p)) - 1

    def _edge(self, current: range, partition: int) -> int:
        """The row of the epoch at which a round comes to a partition."""
        read_before = current.start * partition // self.partitions
        return current.start + current.stop * partition // self.partitions - read_before


def share(rows: int, partition: int, partitions: int) -> int:
    """A partition's part of `rows`. The parts differ by one at most, and add up to `rows`."""
    return rows * (partition + 1) // partitions - rows * partition // partitions
