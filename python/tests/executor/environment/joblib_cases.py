"""A pytest plugin that runs joblib's installed tests of `Parallel` against this back end.

A test that takes a back end gets this one. One that names none gets it as the default.
With JOBLIB_PART=2/4, only the second of four parts runs.
"""

import functools
import inspect
import os
from pathlib import Path

import joblib.parallel
import pytest
from joblib.externals.loky import reusable_executor
from retries import retried

import pitchin.joblib

MANAGER = "it shares a manager of multiprocessing with its calls"
MEMMAP = "it expects arrays to be mapped from a file on this computer"
UNREGISTERED = "it names this back end in a local process that has not imported it"

CANNOT_APPLY = {
    "test_auto_memmap_on_arrays_from_generator": MEMMAP,
    "test_backend_nesting_level[parallel_backend-pitchin-loky]": UNREGISTERED,
    "test_backend_nesting_level[parallel_config-pitchin-loky]": UNREGISTERED,
    "test_dispatch_multiprocessing": MANAGER,
    "test_initializer_context": MANAGER,
    "test_initializer_parallel": MANAGER,
    "test_memmapping_leaks": MEMMAP,
    "test_nested_loop[back_compat_backend-pitchin]": UNREGISTERED,
    "test_nested_loop[loky-pitchin]": UNREGISTERED,
}

TIMED = {
    "test_abort_backend",
    "test_multiple_generator_call",
    "test_multiple_generator_call_managed",
    "test_parallel_timeout_fail_with_generator",
    "test_parallel_timeout_success",
    "test_parallel_unordered_generator_returns_fastest_first",
}


def pytest_configure(config):
    for marker in ("thread_unsafe", "no_cover", "timeout"):
        config.addinivalue_line("markers", marker)


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc):
    """Adds it to the fixed lists of the back ends that have processes. The other lists follow the registry."""
    for marker in metafunc.definition.iter_markers("parametrize"):
        values = marker.args[1]
        if isinstance(values, list) and "loky" in values and "multiprocessing" in values and "pitchin" not in values:
            values.append("pitchin")


def pytest_collection_modifyitems(items):
    ours = [item for item in items if takes_ours(item) or uses_the_default(item)]
    unknown = {*CANNOT_APPLY, *TIMED} - {name for item in ours for name in (item.name, item.originalname)}
    if unknown:
        raise pytest.UsageError(f"joblib has no such tests for this back end: {sorted(unknown)}")
    applicable = [item for item in ours if not {item.name, item.originalname} & CANNOT_APPLY.keys()]
    part, parts = map(int, os.environ.get("JOBLIB_PART", "1/1").split("/"))
    items[:] = sorted(applicable, key=executor_size)[part - 1 :: parts]
    for item in items:
        if item.originalname in TIMED:
            item.obj = retried(item.obj)


@pytest.fixture(autouse=True)
def default_backend(request, monkeypatch):
    if uses_the_default(request.node):
        monkeypatch.setattr(joblib.parallel, "DEFAULT_BACKEND", "pitchin")


@pytest.fixture(autouse=True)
def no_bare_loky_executor():
    """A few cases leave one as loky's shared executor, which a later case's own use of loky cannot work with."""
    left = reusable_executor._executor
    if left is not None and not hasattr(left, "_temp_folder_manager"):
        left.shutdown()
        reusable_executor._executor = reusable_executor._executor_kwargs = None


@pytest.fixture(autouse=True)
def programs_import_the_backend(request, monkeypatch):
    check = request.module.check_subprocess_call

    def check_with_import(command, timeout, **expected):
        python, *_, program = command
        if "-c" in command:
            command = [python, "-c", f"import pitchin.joblib\n{program}"]
        else:
            Path(program).write_text(f"import pitchin.joblib\n{Path(program).read_text()}")
        check(command, timeout=300, **expected)

    monkeypatch.setattr(request.module, "check_subprocess_call", check_with_import)


def parameters(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def executor_size(item):
    """Each size is an executor of its own, so cases of one size run together. Most cases state 2 in their code."""
    n_jobs = parameters(item).get("n_jobs")
    return max(n_jobs, -1) if isinstance(n_jobs, int) and n_jobs not in (0, 1) else 2


def takes_ours(item):
    values = parameters(item).values()
    return any(isinstance(value, pitchin.joblib.Backend) or value == "pitchin" for value in values)


def uses_the_default(item):
    source = source_of(item.function)
    return "parallel(" in source and "backend" not in source


@functools.cache
def source_of(function):
    return inspect.getsource(function).lower()
