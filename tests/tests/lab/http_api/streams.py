"""Drives the two upgraded routes over raw sockets. It needs `pitchin` on the PATH."""

import json
import socket
import struct
import subprocess
import threading
import time
import urllib.parse

HEADER = struct.Struct(">BI")
STDIN, STDOUT, STDERR, SIGNAL, RESIZE, EVENT, END = range(7)


def pitchin(*words):
    return json.loads(
        subprocess.run(["pitchin", "--json", *words], check=False, stdout=subprocess.PIPE).stdout
    )


FOUND = pitchin("api", "url")
URL = urllib.parse.urlsplit(FOUND["url"])


class Link:
    def __init__(self, path, body=None, status=b"101"):
        body = "" if body is None else json.dumps(body)
        self.socket = socket.create_connection((URL.hostname, URL.port))
        self.reader = self.socket.makefile("rb")
        self.socket.sendall(
            f"POST /v1/workspaces{path} HTTP/1.1\r\nHost: {URL.netloc}\r\n"
            f"Authorization: Bearer {FOUND['token']}\r\nConnection: Upgrade\r\nUpgrade: pitchin\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        line = self.reader.readline()
        assert line.split()[1] == status, line
        while self.reader.readline().strip():
            pass

    def send(self, kind, payload=b""):
        self.socket.sendall(HEADER.pack(kind, len(payload)) + payload)

    def frames(self):
        while header := self.reader.read(HEADER.size):
            kind, length = HEADER.unpack(header)
            yield kind, self.reader.read(length)

    def wait_for(self, text):
        seen = b""
        for kind, payload in self.frames():
            seen += payload if kind == STDOUT else b""
            if text in seen:
                return
        raise AssertionError(f"expected {text} in {seen}")

    def finish(self):
        frames = list(self.frames())
        assert frames[-1][0] == END, frames[-1]
        stdout, stderr = (
            b"".join(data for kind, data in frames if kind == log)
            for log in (STDOUT, STDERR)
        )
        return stdout, stderr, json.loads(frames[-1][1])

    def close(self):
        self.reader.close()
        self.socket.close()


def attach(script, **options):
    return Link("/lab/attach", {"command": ["sh", "-c", script], **options})


def eventually(holds):
    while not holds():
        time.sleep(0.05)


def bytes_pass_both_ways_beyond_the_window():
    link, piece = attach("cat; echo done >&2; exit 3"), bytes(range(256)) * 4096

    def feed():
        for kind, payload in [
            (STDIN, piece),
            (99, b"unknown"),
            (STDIN, piece),
            (STDIN, piece),
            (STDIN, b""),
        ]:
            link.send(kind, payload)

    threading.Thread(target=feed).start()
    stdout, stderr, end = link.finish()
    assert stdout == piece * 3 and stderr == b"done\n"
    assert (end["status"], end["exit_code"], end["error"]["code"]) == (
        "failed",
        3,
        "exit",
    ), end


def a_terminal_gets_sizes_and_signals():
    script = "trap 'exit 7' USR1; while :; do stty size; sleep 0.1; done"
    link = attach(script, terminal={"rows": 10, "columns": 20})
    link.wait_for(b"10 20")
    link.send(RESIZE, b'{"rows": 30, "columns": 40}')
    link.wait_for(b"30 40")
    link.send(SIGNAL, b"USR1")
    assert link.finish()[2]["exit_code"] == 7


def a_client_that_leaves_hangs_its_command_up():
    link = attach(
        "trap 'touch hung-up; exit' HUP; echo ready; while :; do sleep 0.1; done"
    )
    link.wait_for(b"ready")
    link.close()
    eventually(
        lambda: pitchin("exec", "lab", "--", "test", "-e", "hung-up")["exit_code"] == 0
    )


def a_frame_that_is_too_large_closes_the_connection():
    link = attach("cat")
    link.socket.sendall(HEADER.pack(STDIN, (1 << 20) + 1))
    assert all(kind == EVENT for kind, _ in link.frames())


def a_temporary_workspace_goes_with_its_hold():
    def names():
        return [it["name"] for it in pitchin("workspace", "ls")["workspaces"]]

    Link("", {"name": "brief", "temporary": True}, status=b"200")
    hold = Link("/brief/hold")
    assert "brief" in names()
    hold.close()
    eventually(lambda: "brief" not in names())
    Link("/brief/hold", status=b"404")


def a_hold_ends_when_its_workspace_stops():
    hold = Link("/lab/hold")
    pitchin("workspace", "stop", "lab")
    assert hold.reader.read() == b""


pitchin("workspace", "start", "--name", "lab")
bytes_pass_both_ways_beyond_the_window()
a_terminal_gets_sizes_and_signals()
a_client_that_leaves_hangs_its_command_up()
a_frame_that_is_too_large_closes_the_connection()
a_temporary_workspace_goes_with_its_hold()
a_hold_ends_when_its_workspace_stops()
print("all passed")
