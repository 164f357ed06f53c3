"""Turns threads and resources into a job's limits, and a group into stages that fit one computer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from snakemake.resources import Resources

import pitchin
from pitchin.options import JobOptions

from .executor import refusal

_MEGABYTE = 1000**2
_LEAST_MEMORY = 32 << 20
_LEAST_MEMORY_FOR_PYTHON = 128 << 20
_LEAST_DISK = 1 << 20
LONGEST_SECONDS = 365 * 24 * 3600
_GPU_RESOURCES = ("gpu", "gpus", "nvidia_gpu")


@dataclass(frozen=True)
class Capacity:
    """The most that any one computer offers."""

    cpus: int
    memory: int
    gpus: int

    @staticmethod
    def of(computers: Sequence[pitchin.Computer]) -> Capacity:
        return Capacity(
            cpus=max(1, *(int(computer.cpus) for computer in computers)),
            memory=max(computer.memory_bytes for computer in computers),
            gpus=max(computer.gpus for computer in computers),
        )

    def fits(self, jobs: Sequence[Any]) -> bool:
        return (
            sum(job.threads for job in jobs) <= self.cpus
            and sum(_size(job, "mem") or 0 for job in jobs) <= self.memory
            and sum(map(_gpus, jobs)) <= self.gpus
        )


def stages(job: Any, capacity: Capacity) -> list[list[Any]]:
    """The single jobs of `job` in order. Those of one stage run at once, as the ends of a pipe must."""
    if not job.is_group():
        return [[job]]
    result: list[list[Any]] = []
    for layer in job.toposorted:
        connected: dict[object, list[Any]] = {}
        for member in sorted(layer, key=lambda member: member.jobid):
            connected.setdefault(member.pipe_group or member, []).append(member)
        first, *others = connected.values()
        result.append(first)
        for unit in others:
            if capacity.fits(result[-1] + unit):
                result[-1] += unit
            else:
                result.append(unit)
    return result


def limits(ordered: Sequence[Sequence[Any]], capacity: Capacity, *, python: bool) -> JobOptions:
    """A limit is set only if every rule states it."""
    jobs = [job for stage in ordered for job in stage]
    threads = max(sum(job.threads for job in stage) for stage in ordered)
    result = JobOptions(
        cpus=min(max(threads, 1), capacity.cpus),
        gpus=max(sum(map(_gpus, stage)) for stage in ordered) or None,
    )
    if all(_size(job, "mem") for job in jobs):
        memory = max(sum(_size(job, "mem") or 0 for job in stage) for stage in ordered)
        result["memory"] = max(memory, _LEAST_MEMORY_FOR_PYTHON if python else _LEAST_MEMORY)
    if all(_size(job, "disk") for job in jobs):
        result["disk"] = max(sum(_size(job, "disk") or 0 for job in jobs), _LEAST_DISK)
    if all(_number(job, "runtime") for job in jobs):
        minutes = sum(max(_number(job, "runtime") or 0 for job in stage) for stage in ordered)
        result["timeout"] = min(minutes * 60, LONGEST_SECONDS)
    return result


def _size(job: Any, name: str) -> int | None:
    """Snakemake guesses memory and disk for a remote job. As caps, its guesses would fail rules that work locally."""
    resource = job.rule.resources.get(name)
    if getattr(resource, "raw", None) == Resources.DEFAULTS["full"][name]:
        return None
    megabytes = _number(job, f"{name}_mb")
    return megabytes and megabytes * _MEGABYTE


def _gpus(job: Any) -> int:
    return max(_number(job, name) or 0 for name in _GPU_RESOURCES)


def _number(job: Any, name: str) -> int | None:
    value = job.resources.get(name)
    if value is None or (isinstance(value, int) and value >= 0):
        return value
    raise refusal(f"the resource {name} of rule {job.rule.name} is {value!r}", "give a whole number of 0 or more")
