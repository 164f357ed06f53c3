"""Requests to the node's HTTP API. `http.client` ignores the proxy variables, so the token stays on loopback."""

from __future__ import annotations

import http.client
import io
import json
import os
import socket
import subprocess
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode, urlsplit

from pitchin._binary import find_binary
from pitchin.errors import Error

_CHUNK_BYTES = 1 << 16


class Disconnected(Error):
    """The node went away during a request, which may or may not have been carried out."""


class _Endpoint(NamedTuple):
    address: str
    token: str

    def __repr__(self) -> str:
        # Some tools print the local variables of a traceback.
        return self.address


class Upgraded:
    """A connection after its upgrade."""

    def __init__(self, connection: socket.socket, reader: io.BufferedIOBase) -> None:
        self.socket = connection
        self.reader = reader
        _upgraded.add(self)

    def close(self) -> None:
        """Also wakes the threads that are blocked on it."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        if self.socket.fileno() != -1:
            self.reader.close()
            self.socket.close()


_upgraded: weakref.WeakSet[Upgraded] = weakref.WeakSet()


def _disown_connections() -> None:
    """A forked child must neither keep its parent's workspaces alive, nor end them."""
    for connection in list(_upgraded):
        inherited = connection.socket.detach()
        if inherited != -1:
            os.close(inherited)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_connections)


def route(*segments: str, **query: object) -> str:
    """A path under /v1. Parameters that are `None` are left out."""
    stated = {name: json.dumps(value) if isinstance(value, bool) else value for name, value in query.items()}
    parameters = urlencode({name: value for name, value in stated.items() if value is not None})
    path = "/".join(["/v1", *(quote(segment, safe="") for segment in segments)])
    return f"{path}?{parameters}" if parameters else path


class Transport:
    """Each request has a connection of its own, which is cheap on loopback and safe across threads and forks."""

    def __init__(self, home: str | None) -> None:
        self._home = home
        self._endpoint: _Endpoint | None = None
        self._lock = threading.Lock()

    def call(self, method: str, path: str, body: Mapping[str, Any] | None = None) -> Any:
        with self._response(method, path, body) as response:
            return json.load(response)

    def stream(self, path: str) -> Iterator[bytes]:
        with self._response("GET", path, None) as response:
            while chunk := response.read1(_CHUNK_BYTES):
                yield chunk

    def upgrade(self, path: str, body: Mapping[str, Any] | None = None) -> Upgraded:
        with _reporting_disconnection():
            connection, response = self._send("POST", path, body, {"Connection": "Upgrade", "Upgrade": "pitchin"})
        # The response's reader may hold the first frames already, so it is taken over.
        upgraded = Upgraded(connection.sock, response.fp)
        connection.sock = response.fp = None  # type: ignore[assignment]
        return upgraded

    @contextmanager
    def _response(self, method: str, path: str, body: Mapping[str, Any] | None) -> Iterator[http.client.HTTPResponse]:
        with _reporting_disconnection():
            connection, response = self._send(method, path, body, {})
            try:
                yield response
            finally:
                response.close()
                connection.close()

    def _send(
        self, method: str, path: str, body: Mapping[str, Any] | None, headers: Mapping[str, str]
    ) -> tuple[http.client.HTTPConnection, http.client.HTTPResponse]:
        """Tries again only where the node cannot have acted: it was not running, or it has a new token."""
        payload = None if body is None else json.dumps(body).encode()
        if payload is not None:
            headers = {**headers, "Content-Type": "application/json"}
        stale = None
        while True:
            endpoint = self._locate(stale)
            connection = http.client.HTTPConnection(endpoint.address, timeout=None)
            try:
                connection.request(method, path, payload, {**headers, "Authorization": f"Bearer {endpoint.token}"})
                response = connection.getresponse()
                if response.status in (http.client.OK, http.client.SWITCHING_PROTOCOLS):
                    return connection, response
                if stale or response.status != http.client.UNAUTHORIZED:
                    raise _refusal(response.read(), f"{endpoint.address} answered with status {response.status}")
            except BaseException as error:
                if stale or not isinstance(error, ConnectionRefusedError):
                    connection.close()
                    raise
            connection.close()
            stale = endpoint

    def _locate(self, stale: _Endpoint | None) -> _Endpoint:
        """Asks the binary, which starts the node if it is not running."""
        with self._lock:
            if self._endpoint is None or self._endpoint is stale:
                command = [find_binary(), "api", "url", "--json", *(["--home", self._home] if self._home else [])]
                ran = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
                if ran.returncode != 0:
                    complaint = ran.stderr.decode(errors="replace").strip()
                    raise _refusal(ran.stdout, f"{command[0]} exited with {ran.returncode}: {complaint}")
                reply = json.loads(ran.stdout)
                self._endpoint = _Endpoint(urlsplit(reply["url"]).netloc, reply["token"])
            return self._endpoint


def _refusal(reply: bytes, otherwise: str) -> Error:
    try:
        return Error.from_json(json.loads(reply)["error"])
    except (ValueError, LookupError, TypeError):
        return Error("node", otherwise, "run `pitchin doctor`")


@contextmanager
def _reporting_disconnection() -> Iterator[None]:
    try:
        yield
    except (ConnectionError, http.client.HTTPException) as error:
        raise lost_node(error) from error


def lost_node(cause: object) -> Disconnected:
    return Disconnected("node", f"the connection to this computer's node was lost: {cause}", "run `pitchin status`")
