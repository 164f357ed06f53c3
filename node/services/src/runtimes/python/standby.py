"""A client that stays after its cell, and takes the place of the next one, which then need not start.

The shell that would have started that client talks to it through files in one folder (see `standby.sh`).

    lock           Held by the one standby.
    round          The name of the files for the next cell. They are new for each cell.
    NAME.claim     Made by the one shell that may use them.
    NAME.calls     A pipe from the shell: its process id and a file's path, then a line for each signal.
    NAME.answers   A pipe to the shell: a line once its standard streams are taken over, then the exit code.

It leaves after any cell that fails, so that no signal or timer of one cell can reach another.
"""

from __future__ import annotations

import fcntl
import itertools
import os
import select
import time

from .client import STOPS, close_streams, run_cell

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal

# The clock that Linux takes the times of files from. It moves in steps of 1 to 10 ms.
CLOCK_REALTIME_COARSE = 5
LONGEST_STEP_SECONDS = 0.03
POLL_SECONDS = 0.0005
# The shell has its standard streams on this descriptor and the two after it.
FIRST_COPY = 6


def serve(folder: str, out: str) -> None:
    os.makedirs(folder, 0o700, exist_ok=True)
    lock = os.open(f"{folder}/lock", os.O_RDWR | os.O_CREAT, 0o600)
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    for name in set(os.listdir(folder)) - {"lock"}:
        os.unlink(f"{folder}/{name}")
    for number in itertools.count():
        for stop in (*STOPS, signal.SIGALRM):
            signal.signal(stop, signal.SIG_DFL)
        calls, answers = await_shell(folder, f"{os.getpid()}-{number}")
        code = take_over(calls, answers, out)
        if code:
            os.close(lock)
        os.write(answers, b"%d\n" % code)
        os.close(answers)
        if code:
            return


def await_shell(folder: str, name: str) -> tuple[int, int]:
    """Offers a new round, and returns its two pipes once a shell has claimed it."""
    stem = f"{folder}/{name}"
    os.mkfifo(f"{stem}.calls", 0o600)
    os.mkfifo(f"{stem}.answers", 0o600)
    # While this is the only writer, the shell sees the end of this process as the end of the pipe.
    answers = os.open(f"{stem}.answers", os.O_RDWR)
    with open(f"{stem}.round", "w") as file:
        file.write(f"{name}\n")
    os.rename(f"{stem}.round", f"{folder}/round")
    calls = os.open(f"{stem}.calls", os.O_RDONLY)
    # Once the shell has written, it has opened both pipes.
    select.select([calls], [], [])
    for path in (f"{folder}/round", f"{stem}.answers", f"{stem}.calls", f"{stem}.claim"):
        os.unlink(path)
    return calls, answers


def take_over(calls: int, answers: int, out: str) -> int:
    """Runs the shell's cell. An error before the first answer leaves that to an ordinary client."""
    call, _, stops = os.read(calls, 4096).partition(b"\n")
    shell, _, marker = call.partition(b" ")
    for number, mode in enumerate((os.O_RDONLY, os.O_WRONLY, os.O_WRONLY)):
        # Without O_NONBLOCK, opening a pipe whose writer has finished could wait for ever.
        stream = os.open(b"/proc/%d/fd/%d" % (int(shell), FIRST_COPY + number), mode | os.O_NONBLOCK)
        os.set_blocking(stream, True)
        os.dup2(stream, number)
        os.close(stream)
    await_later_time(os.stat(marker).st_mtime_ns)
    os.write(answers, b"\n")
    code = run_cell(out, lambda: pass_on_signals(calls, is_stopped=bool(stops)))
    signal.signal(signal.SIGIO, lambda *_: None)
    os.close(calls)
    signal.alarm(0)
    close_streams()
    return code


def await_later_time(file_time: int) -> None:
    """Returns once a file that is written gets a later time than this one, unless the clock was set back."""
    deadline = time.monotonic() + LONGEST_STEP_SECONDS
    while time.clock_gettime_ns(CLOCK_REALTIME_COARSE) <= file_time and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)


def pass_on_signals(calls: int, *, is_stopped: bool) -> None:
    """From now on, this process is stopped or killed when the shell is."""

    def listen(*_: object) -> None:
        try:
            is_alive = os.read(calls, 4096)
        except BlockingIOError:
            return
        os.kill(os.getpid(), signal.SIGTERM if is_alive else signal.SIGKILL)

    signal.signal(signal.SIGIO, listen)
    fcntl.fcntl(calls, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(calls, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    if is_stopped:
        os.kill(os.getpid(), signal.SIGTERM)
    listen()
