"""The computers that an executor may use, and the workspace that it gets on each."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from pitchin.client import Client
from pitchin.environment import Environment
from pitchin.errors import EnvironmentMismatch, Error
from pitchin.executor import boot
from pitchin.executor.shares import Needs, Share, objection
from pitchin.options import SandboxOptions, request
from pitchin.processes import Process
from pitchin.records import Computer
from pitchin.workspaces import Workspace

THREAD_VARIABLES = (
    "BLIS_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "RAYON_NUM_THREADS",
)
_QUEUE_TIMEOUT_SEC = 60
_COMMAND_NOT_FOUND = 127


@dataclass(frozen=True)
class Survey:
    usable: list[Computer]
    objections: dict[str, str]
    jobs_are_queued: bool

    def no_computer(self) -> Error:
        reasons = "".join(f"\n  {name}: {reason}" for name, reason in self.objections.items())
        message = f"none of your computers can run the calls{reasons}"
        return Error("no_worker", message, "run `pitchin status`; `pitchin pair` adds a computer")


class Fleet:
    def __init__(self, client: Client, environment: Environment, needs: Needs, options: dict[str, Any]) -> None:
        self.environment = environment
        self.needs = needs
        self._client = client
        self._options = _workspace_options(environment, needs, options)

    def survey(self) -> Survey:
        status = self._client.status()
        own = [computer for computer in status.computers if computer.relation != "community"]
        for name in self.needs.on - {computer.name for computer in own}:
            raise Error("not_found", f"none of your own computers is called {name!r}", "`pitchin status` lists them")
        objections = {computer.name: reason for computer in own if (reason := objection(computer, self.needs))}
        usable = [computer for computer in own if computer.name not in objections]
        return Survey(usable, objections, jobs_are_queued=status.raw["queued_jobs"] > 0)

    @contextmanager
    def start(self, share: Share) -> Iterator[Process]:
        """Runs a supervisor in a workspace of its own, which is deleted at the end of the block."""
        options = {**self._options, "on": share.computer, "cpus": share.cpus, "memory": share.memory}
        options["env"] = {"PITCHIN_COMPUTER": share.computer, **options["env"]}
        try:
            workspace = Workspace(client=self._client, **options)
        except Error as error:
            raise self.environment.explain(error) from None
        with workspace, workspace.spawn(boot.command(self.environment.python, share)) as process:
            yield process

    def start_failure(self, share: Share, process: Process, stderr: str) -> Error:
        """Why a supervisor ended before its first message."""
        result = process.result
        if result and result.exit_code == _COMMAND_NOT_FOUND:
            return EnvironmentMismatch(
                f"the image {self.environment.image} has no {self.environment.python} on {share.computer}",
                "leave out `image`, or state one that has Python",
            )
        if result and result.error:
            return result.error
        return Error("node", f"Python did not start on {share.computer}: {stderr.strip()}", "check the image")


def _workspace_options(environment: Environment, needs: Needs, given: dict[str, Any]) -> dict[str, Any]:
    """Paths are made absolute now, since a computer can join after the working folder has changed."""
    files, setup_files = given.pop("files"), given.pop("setup_files", None)
    checked = request(given, SandboxOptions, files=files, setup_files=setup_files)

    def pairs(name: str) -> list[tuple[str, str]]:
        return [(each["path"], each["destination"]) for each in checked.get(name, ())]

    steps = [step for step in (environment.setup, given.get("setup")) if step]
    threads = str(max(1, int(needs.cpus)))
    return {
        "grace": 0,
        "queue_timeout": _QUEUE_TIMEOUT_SEC,
        **given,
        # The caller may have given iterators, which can be read only once.
        **{name: checked[name] for name in ("exclude", "allow_hosts") if name in checked},
        "image": environment.image,
        "files": pairs("files"),
        "setup": "(\n{}\n)\n[ $? = 0 ] || exit 1\n{}".format(*steps) if len(steps) > 1 else next(iter(steps), None),
        "setup_files": [*environment.setup_files, *pairs("setup_files")],
        "env": {**dict.fromkeys(THREAD_VARIABLES, threads), **checked.get("env", {})},
    }
