"""Has the kernel run the cell that is on standard input, and starts the kernel if there is none.

Clients take turns by locking a state file. It holds the kernel's process id, and whether the kernel
is in a cell. `socket` and `signal` would take longer to import than a cell takes, so this uses the C
modules beneath them.
"""

from __future__ import annotations

import _socket
import fcntl
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable
else:
    import _signal as signal

# Less than a command's grace period, after which the client itself is killed.
PATIENCE_SECONDS = 5
STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Client:
    def __init__(self) -> None:
        folder = os.path.join(os.environ.get("TMPDIR") or "/tmp", f".pitchin-notebook-{os.getuid()}")
        os.makedirs(folder, 0o700, exist_ok=True)
        self.address = os.path.join(folder, "python.socket")
        self.state = os.open(os.path.join(folder, "python.state"), os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(self.state, fcntl.LOCK_EX)
        pid, was_busy = os.pread(self.state, 64, 0).split() or (b"0", b"0")
        self.kernel = int(pid)
        self.is_abandoned = was_busy == b"1"
        self.has_killed = False

    def record(self, kernel: int, *, is_busy: bool) -> None:
        os.pwrite(self.state, b"%10d %d" % (kernel, is_busy), 0)

    def connect(self) -> _socket.socket:
        """Returns a connection to a kernel that is ready for a cell."""
        link = _socket.socket(_socket.AF_UNIX)
        if link.connect_ex(self.address) == 0:
            if self.is_abandoned:
                self.interrupt()
            if self.receive(link):
                return link
        if self.kernel:
            say("the earlier Python kernel has ended, so this cell starts afresh, without its variables")
        listener = _socket.socket(_socket.AF_UNIX)
        if os.path.lexists(self.address):
            os.unlink(self.address)
        listener.bind(self.address)
        listener.listen()
        link = _socket.socket(_socket.AF_UNIX)
        link.connect(self.address)
        self.start(listener.fileno())
        listener.close()
        if not self.receive(link):
            raise OSError("its kernel did not start")
        return link

    def start(self, listener: int) -> None:
        self.has_killed = False
        self.kernel = os.fork()
        if self.kernel:
            return
        # In a session of its own, the signals for this command do not reach it.
        os.setsid()
        self.record(os.getpid(), is_busy=False)
        os.set_inheritable(listener, True)
        bundle = vars(globals()["__loader__"])
        loader = bundle["sources"]["_pitchin.loader"]
        # With -u, C's own streams are unbuffered too. `ps` would show the bundle as an argument.
        command = [sys.executable, "-u", "-B", "-c", loader, "kernel", "", str(listener)]
        os.execve(sys.executable, command, {**os.environ, "PITCHIN_BUNDLE": bundle["text"]})

    def receive(self, link: _socket.socket) -> bytes:
        """Returns the kernel's next byte, or nothing if the kernel has ended."""
        try:
            return link.recv(1)
        except ConnectionError:
            return b""
        finally:
            signal.alarm(0)

    def interrupt(self, *_: object) -> None:
        """Interrupts the cell and its child processes, and kills them if that does not end it."""
        signal.signal(signal.SIGALRM, self.kill)
        signal.alarm(signal.alarm(0) or PATIENCE_SECONDS)
        self.send_signal(signal.SIGINT)

    def kill(self, *_: object) -> None:
        self.has_killed = True
        self.send_signal(signal.SIGKILL)

    def send_signal(self, number: int) -> None:
        try:
            os.killpg(self.kernel, number)
        except ProcessLookupError:
            pass

    def run(self, out: str) -> int:
        link = self.connect()
        signal.pthread_sigmask(signal.SIG_BLOCK, STOPS)
        for stop in STOPS:
            signal.signal(stop, self.interrupt)
        self.record(self.kernel, is_busy=True)
        streams = b"".join(stream.to_bytes(4, sys.byteorder) for stream in range(3))
        link.sendmsg([os.fsencode(out)], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
        has_started = self.receive(link)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOPS)
        code = has_started and self.receive(link)
        self.record(self.kernel, is_busy=False)
        link.close()
        if code:
            return code[0]
        if self.has_killed:
            say("the cell ignored the interrupt, so its Python kernel was killed and the variables are gone")
        else:
            say("the Python kernel exited, crashed or ran out of memory in this cell, so the variables are gone")
        return 1


def say(text: str) -> None:
    print(f"pitchin: {text}", file=sys.stderr, flush=True)


def give_up(*_: object) -> None:
    say("the cell was stopped before it started")
    sys.exit(1)


def run_cell(out: str, once_stoppable: Callable[[], None] = lambda: None) -> int:
    """Returns the exit code of the cell that is on standard input."""
    try:
        for stop in STOPS:
            signal.signal(stop, give_up)
        once_stoppable()
        client = Client()
        code = client.run(out)
        os.close(client.state)
        return code
    except SystemExit:
        return 1
    except OSError as error:
        say(f"the Python notebook cannot run here: {error}")
        return 1


def close_streams() -> None:
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nowhere, stream)
    os.close(nowhere)


def main(out: str, standby_folder: str = "") -> None:
    """Given `standby_folder`, a cell that succeeds leaves a standby there."""
    code = run_cell(out)
    if code == 0 and standby_folder and os.fork() == 0:
        os.setsid()
        signal.alarm(0)
        close_streams()
        from .standby import serve

        serve(standby_folder, out)
    sys.exit(code)
