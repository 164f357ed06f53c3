"""The exceptions of an executor. Code that handles the failures of a `ProcessPoolExecutor` catches them too."""

from __future__ import annotations

from concurrent.futures.process import BrokenProcessPool

from pitchin.errors import Error

# A worker runs Linux, whose numbers may differ from this computer's.
_SIGNALS = {4: "SIGILL", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 9: "SIGKILL", 11: "SIGSEGV", 15: "SIGTERM"}


class WorkerLost(Error, BrokenProcessPool):
    """A call's interpreter or computer went away on each of its attempts. Other calls are not affected."""


class InitializerFailed(Error, BrokenProcessPool):
    """The initializer raised an exception, so the executor runs no more calls."""


def crash(computer: str, exit_code: int) -> WorkerLost:
    if exit_code >= 0:
        cause, hint = f"exited with {exit_code}", "raise an exception instead of ending the process"
    else:
        name = _SIGNALS.get(-exit_code, f"signal {-exit_code}")
        cause, hint = f"was killed by {name}", "run the call here under `python -X faulthandler` to see where"
        if name == "SIGKILL":
            hint = 'it may have run out of memory; give each interpreter more with a keyword such as `memory="8g"`'
    return WorkerLost("worker_lost", f"the call's interpreter on {computer} {cause}", hint)


def loss(computer: str, cause: str) -> WorkerLost:
    return WorkerLost("worker_lost", f"{computer} was lost: {cause}", "run `pitchin status`")


def after_attempts(error: WorkerLost, attempts: int) -> WorkerLost:
    return WorkerLost(error.code, f"{error.message} (attempt {attempts} of {attempts})", error.hint)
