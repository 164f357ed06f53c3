"""Decides which call goes to which worker, and when. It does no I/O and reads no clock.

Each free interpreter gets one call. Beyond that, a worker gets as many calls ahead as it should finish
within its horizon, so short calls travel in groups and long ones wait here for the first free core. A
worker gives back whatever it has not started within a few horizons.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, Protocol, TypeVar

MAX_AHEAD = 1000
MAX_AHEAD_BYTES = 8 << 20
_GROWTH = 4


class Sized(Protocol):
    @property
    def number(self) -> int:
        """Calls start in the order of their numbers."""

    @property
    def size(self) -> int:
        """The bytes that it does not share with earlier calls."""


_Call = TypeVar("_Call", bound=Sized)
_Worker = TypeVar("_Worker", bound=Hashable)


@dataclass
class _Load(Generic[_Call]):
    slots: int
    horizon_sec: float
    calls: dict[int, _Call] = field(default_factory=dict)
    size: int = 0
    recent_calls: float = 0.0
    recent_sec: float = 0.0
    """A moving average that spans one horizon of work, however many calls that is."""
    streak: int = 0
    """The calls that have finished since it last gave one back."""

    def allowance(self) -> int:
        """How many calls may wait there. The streak keeps one quick call from bringing a thousand."""
        by_duration = self.slots * self.horizon_sec * self.recent_calls / max(self.recent_sec, 1e-6)
        return int(min(MAX_AHEAD, _GROWTH * self.streak, by_duration))

    def record(self, duration_sec: float) -> None:
        self.streak += 1
        total_sec = self.recent_sec + duration_sec
        scale = min(1, self.slots * self.horizon_sec / max(total_sec, 1e-6))
        self.recent_calls = (self.recent_calls + 1) * scale
        self.recent_sec = total_sec * scale

    def pop(self, number: int) -> _Call:
        call = self.calls.pop(number)
        self.size -= call.size
        return call


class Scheduler(Generic[_Worker, _Call]):
    def __init__(self, claim: Callable[[_Call], bool]) -> None:
        """`claim` is asked as a call leaves the queue. If it refuses, the call is dropped."""
        self._claim = claim
        self._queue: list[tuple[int, _Call]] = []
        self._loads: dict[_Worker, _Load[_Call]] = {}

    @property
    def has_waiting(self) -> bool:
        return bool(self._queue)

    @property
    def is_empty(self) -> bool:
        return not self._queue and not any(load.calls for load in self._loads.values())

    def is_busy(self, worker: _Worker) -> bool:
        return bool(self._loads[worker].calls)

    def holder(self, number: int) -> _Worker | None:
        return next((worker for worker, load in self._loads.items() if number in load.calls), None)

    def add_worker(self, worker: _Worker, slots: int, horizon_sec: float) -> None:
        self._loads[worker] = _Load(slots, horizon_sec)

    def remove_worker(self, worker: _Worker) -> list[_Call]:
        """Returns the calls that it had."""
        load = self._loads.pop(worker, None)
        return list(load.calls.values()) if load else []

    def enqueue(self, call: _Call) -> None:
        heapq.heappush(self._queue, (call.number, call))

    def drain(self) -> list[_Call]:
        """Removes and returns the calls that wait here."""
        queue, self._queue = self._queue, []
        return [call for _, call in sorted(queue)]

    def drop_while(self, is_dead: Callable[[_Call], bool]) -> list[_Call]:
        """Clears the head of the queue, so that cancelled calls do not count as waiting."""
        dropped = []
        while self._queue and is_dead(self._queue[0][1]):
            dropped.append(heapq.heappop(self._queue)[1])
        return dropped

    def finished(self, worker: _Worker, number: int, duration_sec: float) -> _Call:
        load = self._loads[worker]
        load.record(duration_sec)
        return load.pop(number)

    def unfinished(self, worker: _Worker, number: int) -> _Call:
        """The worker gave the call back, or its interpreter died."""
        load = self._loads[worker]
        load.streak = 0
        return load.pop(number)

    def assign(self) -> dict[_Worker, list[_Call]]:
        """The calls to send now."""
        groups: dict[_Worker, list[_Call]] = {}
        while self._queue:
            free = [worker for worker, load in self._loads.items() if len(load.calls) < load.slots]
            if not free:
                break
            self._give(min(free, key=self._usage), groups)
        waiting, slots = len(self._queue), sum(load.slots for load in self._loads.values())
        for worker, load in self._loads.items():
            allowance, ahead = load.allowance(), len(load.calls) - load.slots
            if 2 * ahead > allowance:
                continue
            fair_share = math.ceil(waiting * load.slots / slots)
            for _ in range(min(allowance - ahead, fair_share)):
                if not self._queue or load.size + self._queue[0][1].size > MAX_AHEAD_BYTES:
                    break
                self._give(worker, groups)
        return groups

    def _usage(self, worker: _Worker) -> float:
        load = self._loads[worker]
        return len(load.calls) / load.slots

    def _give(self, worker: _Worker, groups: dict[_Worker, list[_Call]]) -> None:
        _, call = heapq.heappop(self._queue)
        if self._claim(call):
            load = self._loads[worker]
            load.calls[call.number] = call
            load.size += call.size
            groups.setdefault(worker, []).append(call)
