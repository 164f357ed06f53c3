"""Decides when a worker is lost, when an idle one is let go, and when a computer is tried again. It does no I/O.

Time is counted in ticks of about a second. A process that is suspended counts none, so it loses no worker.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from pitchin.executor.shares import Share

SILENT_TICKS = 8
"""A silent worker is lost after this long, if its calls have somewhere else to go."""
MAX_SILENT_TICKS = 120
"""Otherwise the fault may be in this computer's own network, and its calls may yet finish."""
SLOW_START_TICKS = 5
SETTLING_TICKS = 5
"""How long the node's status may take to show a reservation."""
CONTENDED_IDLE_TICKS = 2
_MAX_BACKOFF_TICKS = 300

_Worker = TypeVar("_Worker", bound=Hashable)


@dataclass
class _Member:
    share: Share
    is_ready: bool = False
    age: int = 0
    """Since its start, and then since it became ready."""
    idle: int = 0
    silent: int = 0
    overdue: int = 0


class Membership(Generic[_Worker]):
    def __init__(self, max_workers: int | None, idle_ticks: float) -> None:
        self._max_workers = max_workers
        self._idle_ticks = idle_ticks
        self._members: dict[_Worker, _Member] = {}
        self._failures: Counter[str] = Counter()
        self._backoff: dict[str, float] = {}

    def __contains__(self, worker: _Worker) -> bool:
        return worker in self._members

    @property
    def workers(self) -> list[_Worker]:
        return list(self._members)

    @property
    def ready_workers(self) -> list[_Worker]:
        return [worker for worker, member in self._members.items() if member.is_ready]

    def held_cpus(self) -> dict[str, float]:
        held: dict[str, float] = {}
        for member in self._members.values():
            held[member.share.computer] = held.get(member.share.computer, 0) + member.share.cpus
        return held

    def vacancies(self) -> int | None:
        """How many more interpreters may start. A computer that is slow to start loses its claim."""
        if self._max_workers is None:
            return None
        claims = (member for member in self._members.values() if member.is_ready or member.age < SLOW_START_TICKS)
        return max(0, self._max_workers - sum(member.share.interpreters for member in claims))

    def may_start(self, computer: str) -> bool:
        there = (member for member in self._members.values() if member.share.computer == computer)
        return computer not in self._backoff and all(
            member.is_ready and member.age >= SETTLING_TICKS for member in there
        )

    def started(self, worker: _Worker, share: Share) -> None:
        self._members[worker] = _Member(share)

    def admit(self, worker: _Worker) -> bool:
        """Returns false if others have taken its place meanwhile."""
        member = self._members[worker]
        taken = sum(other.share.interpreters for other in self._members.values() if other.is_ready)
        if self._max_workers is not None and taken + member.share.interpreters > self._max_workers:
            return False
        member.is_ready, member.age = True, 0
        del self._failures[member.share.computer]
        return True

    def remove(self, worker: _Worker) -> None:
        del self._members[worker]

    def back_off(self, computer: str, *, for_ever: bool = False) -> bool:
        """Returns whether this is its first failure since it last worked."""
        self._failures[computer] += 1
        self._backoff[computer] = math.inf if for_ever else min(2 ** self._failures[computer], _MAX_BACKOFF_TICKS)
        return self._failures[computer] == 1

    def used(self, worker: _Worker) -> None:
        self._members[worker].idle = 0

    def tick(self, silent: Iterable[_Worker], busy: Iterable[_Worker], usable: Iterable[str]) -> list[_Worker]:
        """Returns the workers that are lost. `usable` is the computers that were last seen online."""
        self._backoff = {computer: ticks - 1 for computer, ticks in self._backoff.items() if ticks > 1}
        silent, busy = set(silent), set(busy)
        for worker, member in self._members.items():
            member.age += 1
            member.idle = member.idle + 1 if member.is_ready and worker not in busy else 0
            member.silent = member.silent + 1 if worker in silent else 0
        # One heartbeat can fall just outside a tick.
        mute = {member.share.computer for member in self._members.values() if member.silent > 1}
        has_alternative = bool(set(usable) - mute - self._backoff.keys())
        for member in self._members.values():
            member.overdue = member.overdue + 1 if member.silent and has_alternative else 0
        return [
            worker
            for worker, member in self._members.items()
            if member.overdue >= SILENT_TICKS or member.silent >= MAX_SILENT_TICKS
        ]

    def idle_workers(self, *, jobs_are_queued: bool) -> list[_Worker]:
        limit = min(self._idle_ticks, CONTENDED_IDLE_TICKS) if jobs_are_queued else self._idle_ticks
        return [worker for worker, member in self._members.items() if member.idle > limit]
