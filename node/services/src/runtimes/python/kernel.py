"""The notebook's long-lived process. It runs one cell for each connection from `client`.

The kernel sends a byte when it is ready. The client sends its standard streams and the folder for
figures. The kernel sends a byte once the cell can be interrupted, and then the cell's exit code.
"""

from __future__ import annotations

import array
import contextlib
import importlib
import linecache
import os
import signal
import socket
import sys
import tempfile
import traceback

from .cell import Session
from .tracebacks import hide_own_frames

MAX_PATH_BYTES = 4096


class Kernel:
    def __init__(self, listener: socket.socket) -> None:
        self.listener = listener
        self.client: socket.socket | None = None
        self.session = Session("")
        self.pid = os.getpid()
        self.cells = 0
        self.is_interruptible = False
        self.nowhere = os.open(os.devnull, os.O_RDWR)
        os.register_at_fork(after_in_child=self.leave_to_parent)

    def leave_to_parent(self) -> None:
        """A child that kept the sockets open would hide the kernel's end from a client."""
        self.listener.close()
        if self.client:
            self.client.close()
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    def interrupt(self, *_: object) -> None:
        if self.is_interruptible:
            self.is_interruptible = False
            raise KeyboardInterrupt

    def serve(self) -> None:
        while True:
            signal.signal(signal.SIGINT, self.interrupt)
            for stream in range(3):
                os.dup2(self.nowhere, stream)
            self.client, _ = self.listener.accept()
            with self.client, contextlib.suppress(ConnectionError):
                self.answer(self.client)

    def answer(self, client: socket.socket) -> None:
        client.sendall(b"\0")
        streams = array.array("i")
        out, control, _, _ = client.recvmsg(MAX_PATH_BYTES, socket.CMSG_LEN(3 * streams.itemsize))
        if not control:
            return
        streams.frombytes(control[0][2])
        for number, stream in enumerate(streams):
            os.dup2(stream, number)
            os.close(stream)
        with open(0, "rb", closefd=False) as request:
            source = request.read(int(request.readline())).decode()
            replace_stdin(request.read())
        # An earlier cell or command may have installed a module.
        importlib.invalidate_caches()
        self.session.out = os.fsdecode(out)
        code = self.run(source, client)
        for output in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                output.flush()
        if os.getpid() != self.pid:
            os._exit(code)
        client.sendall(bytes([code]))

    def run(self, source: str, client: socket.socket) -> int:
        self.cells += 1
        name = f"<cell {self.cells}>"
        linecache.cache[name] = (len(source), None, [line + "\n" for line in source.split("\n")], name)
        code = 0
        try:
            try:
                self.is_interruptible = True
                client.sendall(b"\0")
                try:
                    self.session.run_cell(source, name)
                finally:
                    # After an interrupt there may be no time to draw.
                    if self.session.figures and self.is_interruptible:
                        self.session.figures.show_open(saved_too=True)
            finally:
                self.is_interruptible = False
        except BaseException as error:
            code = report(error, name)
        if self.session.figures:
            self.session.figures.close_all()
        return code


def replace_stdin(content: bytes) -> None:
    with tempfile.TemporaryFile() if content else open(os.devnull, "w+b") as file:
        file.write(content)
        file.seek(0)
        os.dup2(file.fileno(), 0)
    sys.stdin = open(0, encoding="utf-8", closefd=False)


def report(error: BaseException, name: str) -> int:
    """Prints what ended the cell called `name`, and returns its exit code."""
    if isinstance(error, SystemExit):
        if error.code in (None, 0):
            return 0
        text = f"SystemExit: {error.code}\n"
    else:
        hide_own_frames(error, name)
        text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    # The cell may have replaced or closed sys.stderr.
    with contextlib.suppress(OSError), open(2, "wb", closefd=False) as stderr:
        stderr.write(text.encode(errors="backslashreplace"))
    return 1


def main(listener: str) -> None:
    os.set_inheritable(int(listener), False)
    os.environ.setdefault("MPLBACKEND", "Agg")
    kernel = Kernel(socket.socket(fileno=int(listener)))
    sys.argv[:] = [""]
    sys.path.insert(0, "")
    kernel.serve()
