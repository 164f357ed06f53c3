"""Jobs, and the state of the computers."""

from __future__ import annotations

import dataclasses
import functools
import os
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal

from pitchin._http import Disconnected, Transport, route
from pitchin.errors import CommandFailed, Error
from pitchin.options import Command, Files, JobOptions, StrPath, absolute, milliseconds, request
from pitchin.records import Job, JobStatus, Output, Status

if TYPE_CHECKING:
    from typing_extensions import Unpack

_LONGEST_POLL = 5.0
_PAGE = 1000
_MOST_RECONNECTIONS = 3


class Client:
    """This computer's node, which is started when it is first needed. Threads can share a client.

    `home` is the node's folder: by default `PITCHIN_HOME`, or else the usual place. Wherever a method
    takes a job, it takes its id, a unique prefix of that, or "last" too.
    """

    def __init__(self, home: StrPath | None = None) -> None:
        home = home or os.environ.get("PITCHIN_HOME")
        self.transport = Transport(absolute(home) if home else None)

    @staticmethod
    def default() -> Client:
        """The client that `run` and `Workspace` share."""
        home = os.environ.get("PITCHIN_HOME")
        return _shared(absolute(home) if home else None, os.getpid())

    def request(self, method: str, path: str, body: Mapping[str, Any] | None = None) -> Any:
        """Calls any route of the HTTP API, such as "/v1/batches", and returns its JSON."""
        return self.transport.call(method, path, body)

    def status(self) -> Status:
        return Status.from_json(self.request("GET", route("status")))

    def run(
        self,
        command: Command,
        image: str | None = None,
        files: Files = (),
        out: StrPath | None = None,
        *,
        check: bool = False,
        **options: Unpack[JobOptions],
    ) -> Job:
        """Runs a job to its end. Ctrl-C cancels it, and `check` raises `CommandFailed` unless it succeeds."""
        # With a key, a request that was interrupted can be repeated to learn the job's id.
        options["key"] = options.get("key") or uuid.uuid4().hex
        body = _job_request(command, image, files, out, options)
        job = None
        try:
            job = self._submit(body)
            job = self.wait(job)
        except (KeyboardInterrupt, SystemExit):
            with suppress(Error):
                self.request("POST", route("jobs", _id(job or self._submit(body)), "cancel"))
            raise
        if check and job.status != "succeeded":
            raise CommandFailed(job)
        return job

    def submit(
        self,
        command: Command,
        image: str | None = None,
        files: Files = (),
        out: StrPath | None = None,
        **options: Unpack[JobOptions],
    ) -> Job:
        """Starts a job, which goes on if this process ends. Its outputs go to `out`, or to pitchin-out/ID."""
        return self._submit(_job_request(command, image, files, out, options))

    def job(self, job: Job | str) -> Job:
        """The job as it is now."""
        return Job.from_json(self.request("GET", route("jobs", _id(job))))

    def jobs(self, *, tag: str | None = None, status: JobStatus | None = None) -> Iterator[Job]:
        """The jobs, newest first, without their logs and outputs."""
        seen: set[str] = set()
        offset, more = 0, True
        while more:
            page = self.request("GET", route("jobs", tag=tag, status=status, offset=offset, limit=_PAGE))
            offset += len(page["jobs"])
            more = page["more"]
            # A new job pushes older ones on to the next page.
            yield from (Job.from_json(job) for job in page["jobs"] if job["job_id"] not in seen)
            seen.update(job["job_id"] for job in page["jobs"])

    def wait(self, job: Job | str, timeout: float | None = None) -> Job:
        """Waits for the job's end, also across a restart of the node. After `TimeoutError` the job goes on."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        losses = 0
        while True:
            patience = max(0.0, min(deadline - time.monotonic(), _LONGEST_POLL))
            try:
                job = Job.from_json(self.request("GET", route("jobs", _id(job), wait_ms=milliseconds(patience))))
            except Disconnected:
                losses += 1
                if losses > _MOST_RECONNECTIONS:
                    raise
                continue
            losses = 0
            if job.ended:
                return self._whole(job)
            if time.monotonic() >= deadline:
                raise TimeoutError(f"job {job.job_id} is still {job.status} after {timeout} s")

    def cancel(self, job: Job | str) -> Job:
        """Stops the job, and returns once it has ended."""
        return self._whole(Job.from_json(self.request("POST", route("jobs", _id(job), "cancel"))))

    def remove(self, job: Job | str) -> None:
        """Deletes the record and the logs of a job that has ended. Its outputs stay."""
        self.request("DELETE", route("jobs", _id(job)))

    def logs(
        self, job: Job | str, log: Literal["stdout", "stderr"] = "stdout", *, follow: bool = False, offset: int = 0
    ) -> Iterator[bytes]:
        """The log's exact bytes, in pieces. With `follow` they come as they are written, until the job ends."""
        return self.transport.stream(route("jobs", _id(job), "logs", log, follow=follow, offset=offset))

    def _submit(self, body: Mapping[str, Any]) -> Job:
        return Job.from_json(self.request("POST", route("jobs"), body))

    def _whole(self, job: Job) -> Job:
        """Adds what the record of an ended job leaves out."""
        if job.raw["truncated"]:
            stdout, stderr = b"".join(self.logs(job, "stdout")), b"".join(self.logs(job, "stderr"))
            job = dataclasses.replace(
                job, stdout=stdout.decode(errors="replace"), stderr=stderr.decode(errors="replace")
            )
            self.request("POST", route("jobs", job.job_id, "acknowledge"))
        while len(job.outputs) < job.raw["output_count"]:
            page = self.request("GET", route("jobs", job.job_id, "outputs", offset=len(job.outputs), limit=_PAGE))
            if not page["outputs"]:
                break
            job.outputs.extend(map(Output.from_json, page["outputs"]))
        return job


def run(
    command: Command,
    image: str | None = None,
    files: Files = (),
    out: StrPath | None = None,
    *,
    check: bool = False,
    **options: Unpack[JobOptions],
) -> Job:
    """Runs a command in a sandbox on whichever computer is free, and returns the job once it has ended.

    The job starts in /work, which holds `files`. What it writes to /work/out lands in `out`, or in
    pitchin-out/ID. Ctrl-C cancels it, and `check` raises `CommandFailed` unless it succeeds.
    """
    return Client.default().run(command, image, files, out, check=check, **options)


@functools.cache
def _shared(home: str | None, _process: int) -> Client:
    """A forked child gets a client of its own, since it may have inherited a lock that is held."""
    return Client(home)


def _id(job: Job | str) -> str:
    return job if isinstance(job, str) else job.job_id


def _job_request(
    command: Command, image: str | None, files: Files, out: StrPath | None, options: JobOptions
) -> dict[str, Any]:
    parent = "pitchin-out" if out is None else None
    return request(options, JobOptions, command=command, image=image, files=files, out=out, out_parent=parent)
