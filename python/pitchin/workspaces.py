"""Sandboxes that stay between commands."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pitchin._http import Upgraded, route
from pitchin.client import Client
from pitchin.errors import CommandFailed, Error
from pitchin.options import Command, Files, SandboxOptions, StrPath, absolute, arguments, milliseconds, request
from pitchin.processes import Process
from pitchin.records import Result

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Workspace:
    """Starts a workspace on one of your computers, and returns once it runs.

    One without a `name` is temporary: it is deleted with its files and processes by `close`, at the end
    of a `with` block, or when this process dies. A named one stays until `remove`, and `Workspace.open`
    finds it again. Threads can share a workspace.
    """

    workspace_id: str
    name: str
    image: str
    ran_on: str
    """The name of its computer."""
    temporary: bool
    _hold: Upgraded | None

    def __init__(
        self,
        image: str | None = None,
        files: Files = (),
        *,
        name: str | None = None,
        temporary: bool | None = None,
        idle: float | None = None,
        client: Client | None = None,
        **options: Unpack[SandboxOptions],
    ) -> None:
        temporary = name is None if temporary is None else temporary
        idle_ms = None if idle is None else milliseconds(idle)
        body = request(options, SandboxOptions, image=image, files=files, name=name, idle_ms=idle_ms)
        client = client or Client.default()
        self._adopt(client, client.request("POST", route("workspaces"), {**body, "temporary": temporary}), temporary)
        if temporary:
            try:
                self._hold = client.transport.upgrade(self._route("hold"))
            except BaseException:
                self.close()
                raise

    @classmethod
    def open(cls, name: str, *, client: Client | None = None) -> Workspace:
        """The existing workspace with this name or id. Closing it leaves it as it is."""
        client = client or Client.default()
        listing = client.request("GET", route("workspaces"))
        found = [each for each in listing["workspaces"] if name in (each["name"], each["workspace_id"])]
        if len(found) > 1:
            ids = ", ".join(f"{each['workspace_id']} on {each['ran_on']}" for each in found)
            raise Error("conflict", f"several workspaces are called {name!r}", f"give one of their ids: {ids}")
        if not found:
            unasked = ", ".join(listing["unreachable"])
            hint = f"these computers could not be asked: {unasked}" if unasked else "`pitchin workspace ls` lists them"
            raise Error("not_found", f"there is no workspace called {name!r}", hint)
        workspace = cls.__new__(cls)
        workspace._adopt(client, found[0], temporary=False)
        return workspace

    def exec(
        self,
        command: Command,
        *,
        stdin: str | bytes = b"",
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        workdir: str | None = None,
        timeout: float | None = None,
        check: bool = False,
    ) -> Result:
        """Runs a command to its end. Ctrl-C ends it, and `check` raises `CommandFailed` unless it succeeds."""
        data = stdin.encode() if isinstance(stdin, str) else stdin
        output = {"stdout": bytearray(), "stderr": bytearray()}
        with self.spawn(command, env=env, user=user, workdir=workdir, timeout=timeout) as process:
            threading.Thread(target=_feed, args=(process, data), name="pitchin-stdin", daemon=True).start()
            for stream, piece in process:
                output[stream] += piece
            ended = process.wait()
        result = Result.from_json(ended.raw, **{name: log.decode(errors="replace") for name, log in output.items()})
        if check and result.status != "succeeded":
            raise CommandFailed(result)
        return result

    def spawn(
        self,
        command: Command,
        *,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        workdir: str | None = None,
        timeout: float | None = None,
    ) -> Process:
        """Starts a command, with live streams in both directions."""
        body = {
            "command": arguments(command),
            "env": dict(env or {}),
            "user": user,
            "workdir": workdir,
            "timeout_ms": None if timeout is None else milliseconds(timeout),
        }
        return Process(self._client.transport.upgrade(self._route("attach"), body))

    def upload(self, local: StrPath, remote: str = ".") -> None:
        """Copies a file or a folder into the workspace, as `cp -R` does."""
        self._copy("upload", local, remote)

    def download(self, remote: str, local: StrPath = ".") -> None:
        """Copies a file or a folder out of the workspace, as `cp -R` does."""
        self._copy("download", local, remote)

    def remove(self) -> None:
        """Deletes the workspace, with its files and processes."""
        try:
            self._client.request("DELETE", self._route())
        finally:
            self._release()

    def close(self) -> None:
        """Deletes a temporary workspace, and leaves any other as it is."""
        if self.temporary and self._owner == os.getpid():
            # If its computer cannot be reached, that deletes it once the hold has ended.
            with suppress(Error):
                self.remove()

    def __enter__(self) -> Workspace:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<pitchin.Workspace {self.name} on {self.ran_on}>"

    def _adopt(self, client: Client, record: Mapping[str, Any], temporary: bool) -> None:
        self._client = client
        self._hold = None
        self._owner: int | None = os.getpid()
        self.workspace_id = record["workspace_id"]
        self.name = record["name"]
        self.image = record["image"]
        self.ran_on = record["ran_on"]
        self.temporary = temporary

    def _release(self) -> None:
        self._owner = None
        if self._hold:
            self._hold.close()

    def _route(self, *action: str) -> str:
        return route("workspaces", self.workspace_id, *action)

    def _copy(self, direction: str, local: StrPath, remote: str) -> None:
        # A final "/" or "/." has a meaning for `cp`, so the path is not normalised.
        path = os.path.join(absolute("."), local)
        copied = self._client.request("POST", self._route(direction), {"local": path, "remote": remote})
        for skipped in copied["skipped"]:
            warnings.warn(f"{skipped['path']} was not copied: {skipped['reason']}", stacklevel=3)


def _feed(process: Process, data: bytes) -> None:
    with suppress(BrokenPipeError):
        process.write(data)
    process.close_stdin()
