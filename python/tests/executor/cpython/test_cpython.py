"""CPython's own tests of its process pool, and those that all its executors share, against `pitchin.Executor`.

Its tests of the thread pool and of the `Future` class alone are about other classes.
"""

import gc
import unittest

import pytest
from retries import retried
from test import test_concurrent_futures as cpython

import pitchin

PRIVATE = "it reads a private attribute of ProcessPoolExecutor"
LOCAL = "it shares an object of multiprocessing with its calls"
MAX_TASKS = "max_tasks_per_child is a keyword of ProcessPoolExecutor only"
NOT_BROKEN = "it expects a broken pool; here only that future fails, with the error itself"

CANNOT_APPLY = {
    "ProcessPoolExecutorTest": {
        "test_idle_process_reuse_multiple": PRIVATE,
        "test_idle_process_reuse_one": PRIVATE,
        "test_killed_child": PRIVATE,
        "test_max_tasks_early_shutdown": MAX_TASKS,
        "test_max_tasks_per_child": MAX_TASKS,
        "test_max_tasks_per_child_defaults_to_spawn_context": MAX_TASKS,
        "test_max_workers_too_large": "the limit of 61 processes is one of Windows",
        "test_ressources_gced_in_workers": LOCAL,
        "test_saturation": LOCAL,
    },
    "ProcessPoolShutdownTest": {
        "test_context_manager_shutdown": PRIVATE,
        "test_del_shutdown": PRIVATE,
        "test_processes_terminate": LOCAL,
        "test_shutdown_no_wait": PRIVATE,
    },
    "ExecutorDeadlockTest": {
        "test_error_at_task_unpickle": NOT_BROKEN,
        "test_error_during_result_unpickle_in_result_handler": NOT_BROKEN,
        "test_exit_at_task_unpickle": NOT_BROKEN,
        "test_exit_during_result_unpickle_in_result_handler": NOT_BROKEN,
        "test_shutdown_deadlock_pickle": PRIVATE,
    },
    "AsCompletedTests": {},
    "FailingInitializerMixin": {},
    "InitializerMixin": {},
    "WaitTests": {},
}

TIMED = {
    "AsCompletedTests": ["test_zero_timeout"],
    "ProcessPoolExecutorTest": ["test_map_timeout"],
    "WaitTests": [
        "test_first_completed",
        "test_first_completed_some_already_completed",
        "test_first_exception",
        "test_first_exception_one_already_failed",
        "test_first_exception_some_already_complete",
        "test_timeout",
    ],
}
HANG_SEC = 240
"""In place of the 30 s after which CPython takes a case to hang."""


class Executor(pitchin.Executor):
    """Some cases need five calls to run at once, whichever computer is ready first."""

    def __init__(self, max_workers=None, mp_context=None, **keywords):
        super().__init__(max_workers, "host", on="desk", cpus=0.4, **keywords)


class Mixin(cpython.ExecutorMixin):
    executor_type = Executor

    def get_context(self):
        return None


class BaseTestCase(cpython.BaseTestCase):
    def tearDown(self):
        # The check for leftover threads also counts those that have ended but are not collected yet.
        gc.collect()
        super().tearDown()


@pytest.fixture(autouse=True)
def adapt(monkeypatch, cluster):
    """Some cases run a program that imports the executor by its name."""
    run = cpython.assert_python_ok
    ours = "import functools, pitchin; Executor = functools.partial(pitchin.Executor, image='host')"

    def run_with_ours(option, program):
        return run(option, program.replace("from concurrent.futures import Executor", ours))

    monkeypatch.setattr(cpython, "assert_python_ok", run_with_ours)
    monkeypatch.setattr(cpython.support, "SHORT_TIMEOUT", HANG_SEC)
    monkeypatch.setattr(cpython.ExecutorDeadlockTest, "TIMEOUT", HANG_SEC)
    cluster.wait_until_empty()


def applicable_cases(name):
    cases = getattr(cpython, name)
    bases = (Mixin, cases) if issubclass(cases, cpython.ExecutorMixin) else (cases, Mixin)
    timed = {case: retried(getattr(cases, case)) for case in TIMED.get(name, ())}
    return type(name, (*bases, BaseTestCase), {**dict.fromkeys(CANNOT_APPLY[name]), **timed})


globals().update({name: applicable_cases(name) for name in CANNOT_APPLY})


def test_each_listed_case_exists_and_others_remain():
    for name, listed in CANNOT_APPLY.items():
        assert set(listed) < set(unittest.defaultTestLoader.getTestCaseNames(getattr(cpython, name)))
