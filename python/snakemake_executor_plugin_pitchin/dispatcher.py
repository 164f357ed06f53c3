"""Submits jobs, follows each in a thread of its own, and cancels those that are left at the end."""

from __future__ import annotations

import shutil
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from snakemake.exceptions import CacheMissException
from snakemake.io import is_flagged
from snakemake.logging import logger

import pitchin

from . import benchmarks, failures, results, software
from .executor import refusal
from .paths import members
from .plan import Plan, Planner
from .resources import Capacity
from .run_folder import JOB_ID, RunFolder
from .settings import ExecutorSettings

_MOST_JOBS_AT_ONCE = 256
_SECONDS_BEFORE_NOTICE = 5
_ORDINARY_WAITS = ("busy", "pending")

Report = Callable[[Any, "str | None"], None]
"""Takes a job of Snakemake's that has ended, and the reason if it failed."""


class Dispatcher:
    def __init__(self, workflow: Any, settings: ExecutorSettings, report: Report) -> None:
        for job in workflow.dag.needrun_jobs():
            if not job.is_local:
                software.check(job)
        self._workflow = workflow
        self._report = report
        self._client = pitchin.Client()
        capacity = Capacity.of(self._computers(settings))
        # A local run also scales a rule down to the cores that there are.
        limit = workflow.resource_settings.max_threads
        workflow.resource_settings.max_threads = min(limit or capacity.cpus, capacity.cpus)

        self._folder = RunFolder(self._cancel)
        self._planner = Planner(workflow, settings, capacity, self._folder.path)
        self._threads = ThreadPoolExecutor(_MOST_JOBS_AT_ONCE, thread_name_prefix="pitchin")
        self._lock = threading.Lock()
        self._closed = False
        self._unfinished: set[str] = set()
        self._printing = threading.Lock()
        self._notices: set[str] = set()

    def _computers(self, settings: ExecutorSettings) -> list[pitchin.Computer]:
        try:
            known = self._client.status().computers
        except pitchin.Error as error:
            raise refusal(error.message, error.hint) from None
        usable = [
            computer
            for computer in known
            if computer.cpus
            and (settings.community or computer.relation != "community")
            and (settings.on is None or settings.on.casefold() == computer.name.casefold())
        ]
        if not usable:
            subject = f"no computer named {settings.on}" if settings.on else "none of your computers"
            raise refusal(f"{subject} can run jobs", "run `pitchin status`")
        return usable

    def refresh(self) -> None:
        self._planner.project.refresh()

    def start(self, job: Any) -> None:
        """Runs in the scheduler's thread, which is the only one that may look at the graph of jobs."""
        for member in members(job):
            software.check(member)
            self._clear_outputs(member)
        if self._fetch_from_cache(job):
            self._report(job, None)
            return
        try:
            plan = self._planner.plan(job, self._folder.new_job())
        except pitchin.EnvironmentMismatch as error:
            raise refusal(error.message, "name an image that has your packages with --pitchin-image") from None
        # Until Snakemake has checked the outputs, it counts them as incomplete.
        job.register()
        self._threads.submit(self._run, plan).add_done_callback(self._pass_on_crash)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            unfinished = list(self._unfinished)
        self._threads.shutdown(wait=False, cancel_futures=True)
        with ThreadPoolExecutor(_MOST_JOBS_AT_ONCE) as cancellers:
            cancellers.map(self._cancel, unfinished)
        self._threads.shutdown()
        self._folder.remove()

    def _clear_outputs(self, job: Any) -> None:
        """What an earlier run left must not pass for this one's results."""
        self._workflow.async_run(job.check_protected_output())
        self._workflow.async_run(job.remove_existing_output())
        for file in job.output:
            if is_flagged(file, "update") and Path(file).exists():
                self._workflow.persistence.backup_output(Path(file))

    def _cache(self, job: Any) -> Any:
        """The cache between workflows, if the job uses it."""
        if self._workflow.workflow_settings.cache is None or job.is_group():
            return None
        return job.rule.cache if job.rule.cache and job.rule.cache.output else None

    def _fetch_from_cache(self, job: Any) -> bool:
        if cache := self._cache(job):
            for file in job.output:
                file.prepare()
            with suppress(CacheMissException):
                self._workflow.async_run(cache.fetch(job))
                return True
        return False

    def _run(self, plan: Plan) -> None:
        try:
            ended = self._execute(plan)
            failure = None if self._closed else self._collect(plan, ended)
        except (pitchin.Error, results.Refused, OSError) as error:
            failure = f"Rule {plan.job.name} failed: {error}"
        shutil.rmtree(plan.folder, ignore_errors=True)
        if not self._closed:
            self._report(plan.job, failure)

    def _execute(self, plan: Plan) -> pitchin.Job:
        job = self._client.submit(plan.command, plan.image, plan.files, plan.folder / "out", **plan.options)
        with self._lock:
            self._unfinished.add(job.job_id)
            if self._closed:
                return self._client.cancel(job)
        (plan.folder / JOB_ID).write_text(job.job_id)
        logger.info(f"Submitted job {plan.job.jobid} as pitchin job {job.job_id}.")
        with suppress(TimeoutError):
            job = self._client.wait(job, _SECONDS_BEFORE_NOTICE)
        if not job.ended:
            self._explain_wait(self._client.job(job))
            job = self._client.wait(job)
        with self._lock:
            self._unfinished.remove(job.job_id)
        return job

    def _explain_wait(self, job: pitchin.Job) -> None:
        reasons = job.raw["waiting"]
        if any(each["reason"] in _ORDINARY_WAITS for each in reasons):
            return
        for notice in {f"Waiting for {each['name']}: {each['message']}" for each in reasons} - self._notices:
            self._notices.add(notice)
            logger.warning(notice)

    def _collect(self, plan: Plan, ended: pitchin.Job) -> str | None:
        with self._printing:
            print(ended.stdout, end="", flush=True)
            print(ended.stderr, end="", file=sys.stderr, flush=True)
        from_member = (ended.raw["ran_on"] or {}).get("relation") == "community"
        results.install(plan, from_member=from_member)
        if ended.status != "succeeded":
            return failures.describe(plan, ended)
        results.check_complete(ended)
        benchmarks.write(plan, ended)
        if cache := self._cache(plan.job):
            self._workflow.async_run(cache.store(plan.job))
        return None

    def _cancel(self, job_id: str) -> None:
        try:
            self._client.cancel(job_id)
        except pitchin.Error as error:
            if error.code != "not_found":
                logger.warning(f"pitchin job {job_id} could not be cancelled: {error}")

    def _pass_on_crash(self, thread: Future[None]) -> None:
        if not thread.cancelled() and (error := thread.exception()):
            self._workflow.scheduler.executor_error_callback(error)
