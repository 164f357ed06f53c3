"""What the node reports. Each record keeps its JSON in `raw`, with the fields that have no attribute here."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, Literal, TypeVar

from pitchin.errors import Error

Json = Mapping[str, Any]
JobStatus = Literal["queued", "preparing", "running", "collecting", "succeeded", "failed", "cancelled"]

_Record = TypeVar("_Record", "Job", "Result", "Computer", "Status")


@dataclass(frozen=True)
class Output:
    """A file that a job left. `path` is relative to the job's `output_path`."""

    path: str
    size: int
    blake3: str

    @staticmethod
    def from_json(raw: Json) -> Output:
        return Output(raw["path"], raw["size"], raw["blake3"])


@dataclass(frozen=True)
class Job:
    """A job as it was when the node was asked.

    From `run`, `Client.wait` and `Client.cancel`, `stdout`, `stderr` and `outputs` are whole. From
    other calls they are the record's: 64 KiB of each log, and the first page of outputs.
    """

    job_id: str
    status: JobStatus
    exit_code: int | None
    error: Error | None
    ran_on: str | None
    """The name of its computer."""
    command: list[str]
    image: str
    tag: str | None = field(repr=False)
    created_at: datetime = field(repr=False)
    stdout: str = field(repr=False)
    stderr: str = field(repr=False)
    output_path: Path | None = field(repr=False)
    outputs: list[Output] = field(repr=False)
    notes: list[str] = field(repr=False)
    attempts: int = field(repr=False)
    cached: bool = field(repr=False)
    charged: float = field(repr=False)
    bytes_sent: int = field(repr=False)
    raw: Json = field(repr=False)

    @property
    def ended(self) -> bool:
        return self.status in ("succeeded", "failed", "cancelled")

    @staticmethod
    def from_json(raw: Json) -> Job:
        return _build(
            Job,
            raw,
            error=_error(raw),
            ran_on=raw["ran_on"]["name"] if raw.get("ran_on") else None,
            created_at=_time(raw["created_at"]),
            output_path=Path(raw["output_path"]) if raw.get("output_path") else None,
            outputs=[Output.from_json(output) for output in raw["outputs"]],
        )


@dataclass(frozen=True)
class Result:
    """How a command in a workspace ended. A `Process` has already given its output, so there it is empty."""

    status: Literal["succeeded", "failed", "cancelled"]
    exit_code: int | None
    error: Error | None
    ran_on: str
    stdout: str = field(repr=False)
    stderr: str = field(repr=False)
    raw: Json = field(repr=False)

    @staticmethod
    def from_json(raw: Json, stdout: str = "", stderr: str = "") -> Result:
        return _build(Result, raw, error=_error(raw), stdout=stdout, stderr=stderr)


@dataclass(frozen=True)
class Computer:
    name: str
    relation: Literal["self", "own", "community"]
    role: Literal["full", "worker", "relay"] | None
    """Its role in your keyring. A member's computer has none."""
    online: bool
    cpus: float
    free_cpus: float
    memory_bytes: int
    free_memory_bytes: int
    gpus: int
    free_gpus: int
    platform: str | None
    problem: str | None
    peer_id: str = field(repr=False)
    raw: Json = field(repr=False)


@dataclass(frozen=True)
class Status:
    """This computer's node, and the computers that it knows."""

    name: str
    version: str
    computers: list[Computer]
    problems: list[str]
    raw: Json = field(repr=False)

    @staticmethod
    def from_json(raw: Json) -> Status:
        return _build(Status, raw, computers=[_build(Computer, computer) for computer in raw["computers"]])


def _build(kind: type[_Record], raw: Json, **converted: object) -> _Record:
    values: dict[str, Any] = {each.name: raw.get(each.name) for each in fields(kind)}
    values.update(converted, raw=raw)
    return kind(**values)


def _error(raw: Json) -> Error | None:
    return Error.from_json(raw["error"]) if raw.get("error") else None


def _time(text: str) -> datetime:
    """Before Python 3.11, `fromisoformat` takes neither the final Z nor nanoseconds."""
    seconds, _, fraction = text.removesuffix("Z").partition(".")
    microsecond = int(fraction[:6].ljust(6, "0"))
    return datetime.fromisoformat(seconds).replace(microsecond=microsecond, tzinfo=timezone.utc)
