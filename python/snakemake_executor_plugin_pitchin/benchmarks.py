"""Writes a rule's benchmark file from the times that job.sh took, so that no image needs Python for it."""

from __future__ import annotations

import os
import re
from typing import Any

from snakemake.benchmark import BenchmarkRecord, write_benchmark_records

import pitchin

from .plan import Plan
from .results import Refused

_NUMBER = r"(\d+(?:\.\d+)?)"
_TIMES = re.compile(rf"{_NUMBER} {_NUMBER}\n.*\n{_NUMBER}m{_NUMBER}s {_NUMBER}m{_NUMBER}s\n")
_UPTIME_RESOLUTION = 0.01
_UNMEASURED = ("max_rss", "max_vms", "max_uss", "max_pss", "io_in", "io_out")


def write(plan: Plan, ended: pitchin.Job) -> None:
    # The peak is that of the whole job, so it says nothing about one rule of a group.
    peak = (ended.raw.get("usage") or {}).get("peak_memory_bytes") if len(plan.steps) == 1 else None
    for step in plan.steps:
        job = step.job
        if not job.benchmark:
            continue
        runs = _TIMES.findall((plan.folder / "out" / f"times.{job.jobid}").read_text(errors="replace"))
        if len(runs) != len(step.commands):
            raise Refused(f"it did not return the times for {job.benchmark}")
        job.benchmark.prepare()
        records = [_record(job, [float(number) for number in run], peak) for run in runs]
        write_benchmark_records(records, str(job.benchmark), job.dag.workflow.output_settings.benchmark_extended)


def _record(job: Any, run: list[float], peak: int | None) -> BenchmarkRecord:
    before, after, user_minutes, user_seconds, system_minutes, system_seconds = run
    cpu_time = (user_minutes + system_minutes) * 60 + user_seconds + system_seconds
    record = BenchmarkRecord()
    vars(record).update(
        dict.fromkeys(_UNMEASURED, "NA"),
        data_collected=True,
        running_time=max(after - before, _UPTIME_RESOLUTION),
        cpu_time=cpu_time,
        cpu_usage=cpu_time * 100,
        jobid=job.jobid,
        rule_name=job.rule.name,
        wildcards=job.wildcards,
        params=job.params,
        resources=job.resources,
        threads=job.threads,
        input=[str(file) for file in job.input if os.path.exists(file)],
    )
    if peak:
        vars(record)["max_rss"] = peak / (1 << 20)
    return record
