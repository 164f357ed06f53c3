"""Decides how much of each computer an executor takes. It does no I/O."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pitchin.records import Computer

_MIN_HORIZON_SEC = 0.1
_MIN_MEMORY_BYTES = 64 << 20


@dataclass(frozen=True)
class Needs:
    cpus: float = 1
    """For each interpreter."""
    memory: int | None = None
    """For each interpreter."""
    gpus: int = 0
    """For each computer."""
    on: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Share:
    """One workspace."""

    computer: str
    interpreters: int
    cpus: float
    memory: int | None
    horizon_sec: float
    """How much work each interpreter needs ahead, to stay busy while messages travel."""


def objection(computer: Computer, needs: Needs) -> str | None:
    """Why a computer cannot be used, if so."""
    reasons = (
        # Its results are unpickled here, which runs whatever code they hold.
        (computer.relation not in ("self", "own"), "it is not your own"),
        (computer.role not in ("full", None), f"it has the role `{computer.role}`"),
        (bool(needs.on) and computer.name not in needs.on, "`on` does not name it"),
        (not computer.online, "it is offline"),
        (computer.cpus <= 0, "it gives no cores to jobs"),
        (computer.problem is not None, computer.problem),
        (needs.cpus > max(computer.cpus, 1), f"it gives only {computer.cpus:g} cores to jobs"),
        ((needs.memory or 0) > computer.memory_bytes, "it has too little memory"),
        (needs.gpus > computer.gpus, "it has too few GPUs"),
    )
    return next((reason for applies, reason in reasons if applies), None)


def divide(
    computers: Sequence[Computer], needs: Needs, most: int | None, held: Mapping[str, float], lent: Mapping[str, float]
) -> list[Share]:
    """At most `most` more interpreters on these usable computers, spread evenly.

    `held` is the cores that this executor has on each. `lent` is those that other executors of the same
    process have, which it shares rather than waits for.
    """
    room = {each.name: _room(each, needs, held.get(each.name, 0), lent.get(each.name, 0)) for each in computers}
    ranked = sorted(computers, key=lambda each: (-room[each.name], -each.cpus))
    counts = dict.fromkeys(room, 0)
    turns = [each.name for turn in range(max(room.values(), default=0)) for each in ranked if turn < room[each.name]]
    if not turns and not held:
        # Every core is taken, so one interpreter makes a start.
        turns = [each.name for each in ranked[:1]]
    for name in turns[:most]:
        counts[name] += 1
    return [
        _share(each, needs, counts[each.name], takes_all=counts[each.name] == room[each.name])
        for each in ranked
        if counts[each.name]
    ]


def _room(computer: Computer, needs: Needs, held: float, lent: float) -> int:
    if needs.gpus > computer.free_gpus:
        return 0
    free_cpus = min(computer.free_cpus + lent, computer.cpus - held)
    count = max(0, math.floor(free_cpus / needs.cpus + 1e-6))
    return min(count, computer.free_memory_bytes // needs.memory) if needs.memory else count


def _share(computer: Computer, needs: Needs, interpreters: int, *, takes_all: bool) -> Share:
    cpus = min(interpreters * needs.cpus, computer.cpus)
    memory = None
    if needs.memory:
        memory = interpreters * needs.memory
    elif takes_all:
        # A reservation is also a cap, and people lower `max_workers` to give each call more memory.
        proportion = max(int(computer.memory_bytes * cpus / computer.cpus), _MIN_MEMORY_BYTES)
        memory = min(proportion, computer.memory_bytes)
    round_trip_sec = (computer.raw.get("round_trip_ms") or 0) / 1000
    return Share(computer.name, interpreters, cpus, memory, _MIN_HORIZON_SEC + min(4 * round_trip_sec, 2))
