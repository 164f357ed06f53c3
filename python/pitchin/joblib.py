"""Importing this registers the joblib back end "pitchin", which takes the keywords of `pitchin.Executor`."""

from __future__ import annotations

import inspect
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any

import cloudpickle
import joblib
from joblib.parallel import AutoBatchingMixin, ParallelBackendBase

from pitchin.executor import CallFuture, Executor
from pitchin.executor.fleet import THREAD_VARIABLES
from pitchin.options import SandboxOptions

__all__ = ["Backend"]

_KEYWORDS = (inspect.signature(Executor).parameters.keys() - {"options"}) | SandboxOptions.__optional_keys__
_KEPT_EXECUTORS = 4

_executors: OrderedDict[object, Executor] = OrderedDict()
"""scikit-learn makes many `Parallel` objects in turn, and each should find the interpreters warm."""
_executors_lock = threading.Lock()


def _executor(options: dict[str, Any], scope: object) -> Executor:
    """An executor that is dropped here shuts down once no `Parallel` uses it."""
    settings = sorted((name, value) for name, value in options.items() if name != "client")
    key = scope, options.get("client"), os.getcwd(), cloudpickle.dumps(settings)
    with _executors_lock:
        kept = _executors.pop(key, None)
        executor = _executors[key] = kept if kept and kept._is_reusable() else Executor(**options)
        if len(_executors) > _KEPT_EXECUTORS:
            _executors.popitem(last=False)
        return executor


def _item_runner() -> Callable[..., Any]:
    """A local function is pickled by value, so that a worker need not import this package."""

    def run(nested: tuple[Any, int | None], function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        from joblib.parallel import BACKENDS, parallel_config

        # A call cannot reach other computers, so a nested use of this back end gets threads.
        BACKENDS["pitchin"] = BACKENDS["threading"]
        with parallel_config(backend=nested[0], n_jobs=nested[1]):
            return function(*args, **kwargs)

    return run


_run_item = _item_runner()


class _Batch:
    """Each item is a call of its own, so a long one holds up no other, and a large argument is sent once."""

    def __init__(self) -> None:
        self.futures: list[CallFuture[Any]] = []
        self._error: BaseException | None = None
        self._finished = 0
        self._lock = threading.Lock()

    def start(self, submissions: Iterator[CallFuture[Any]], callback: Callable[[_Batch], None]) -> None:
        """Calls back after the last result, or at the first failure."""
        try:
            self.futures.extend(submissions)
        except RuntimeError as error:
            self._error = error
            callback(self)
            return

        def note(future: Future[Any]) -> None:
            with self._lock:
                if self._error is not None or future.cancelled():
                    return
                self._finished += 1
                self._error = future.exception()
                is_done = self._error is not None or self._finished == len(self.futures)
            if is_done:
                callback(self)

        for future in self.futures:
            future.add_done_callback(note)

    def results(self) -> list[Any]:
        if self._error is not None:
            self.kill()
            raise self._error
        # Each future refers to this batch, and the cycle would keep the results alive.
        futures, self.futures = self.futures, []
        return [future.result() for future in futures]

    def kill(self) -> None:
        for future in reversed(self.futures):
            future.kill()


class _Workers:
    """One `Parallel`'s use of a shared executor."""

    def __init__(self, executor: Executor) -> None:
        self.executor = executor
        self._batches: dict[_Batch, None] = {}

    def start(self, items: Iterable[tuple[Any, ...]], callback: Callable[[_Batch], None]) -> _Batch:
        def finish(batch: _Batch) -> None:
            self._batches.pop(batch)
            callback(batch)

        batch = _Batch()
        self._batches[batch] = None
        batch.start((self.executor.submit(_run_item, *item) for item in items), finish)
        return batch

    def abort(self) -> None:
        for batch in reversed(list(self._batches)):
            batch.kill()


class Backend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    """`n_jobs` is all free cores unless it is stated. As with every back end, 1 runs the work in this process."""

    default_n_jobs = -1
    supports_retrieve_callback = True
    supports_inner_max_num_threads = True

    def __init__(self, nesting_level: int | None = None, inner_max_num_threads: int | None = None, **options: Any):
        for name in options.keys() - _KEYWORDS:
            raise TypeError(f"unexpected keyword argument {name!r}")
        super().__init__(nesting_level=nesting_level, inner_max_num_threads=inner_max_num_threads)
        self._options = options
        self._identity = object()
        self._workers: _Workers | None = None
        """Of the latest `Parallel`. All that are in one `parallel_config` block share this back end."""
        self._workers_of: weakref.WeakKeyDictionary[Any, _Workers] = weakref.WeakKeyDictionary()

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs == 0 in Parallel has no meaning")
        if n_jobs is not None and n_jobs > 0:
            return n_jobs
        executor = self._workers.executor if self._workers else self._find_executor(n_jobs, {})
        # Given 1, joblib would run the work here, even if one remote core is all that is free.
        return max(2, executor.max_workers + 1 + (n_jobs or -1))

    def configure(self, n_jobs: int | None = 1, parallel: Any = None, **keywords: Any) -> int:
        self.parallel = parallel
        if n_jobs not in (0, 1):
            options = {name: value for name, value in keywords.items() if name in _KEYWORDS}
            self._workers = self._workers_of[parallel] = _Workers(self._find_executor(n_jobs, options))
        return self.effective_n_jobs(n_jobs)

    def submit(self, func: Any, callback: Any) -> _Batch:
        nested = self.get_nested_backend()
        return self._workers_of[callback.parallel].start(((nested, *item) for item in func.items), callback)

    apply_async = submit
    """Its name before joblib 1.5."""

    def retrieve_result_callback(self, batch: _Batch) -> list[Any]:
        return batch.results()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        for parallel, workers in list(self._workers_of.items()):
            if getattr(parallel, "_aborting", False):
                # A callback in another thread may be submitting a batch, which it does with this lock.
                with parallel._lock:
                    self._workers = self._workers_of[parallel] = _Workers(workers.executor)
                workers.abort()

    def terminate(self) -> None:
        self._workers = None
        self.reset_batch_stats()

    def _find_executor(self, n_jobs: int | None, more_options: dict[str, Any]) -> Executor:
        options = {**self._options, **more_options}
        if n_jobs and n_jobs > 0:
            options["max_workers"] = min(n_jobs, options.get("max_workers") or n_jobs)
        if self.inner_max_num_threads:
            threads = dict.fromkeys(THREAD_VARIABLES, str(self.inner_max_num_threads))
            options["env"] = {**threads, **(options.get("env") or {})}
        # Files may change between two `parallel_config` blocks, so those share no executor.
        has_files = options.get("files") or options.get("setup_files")
        return _executor(options, scope=self._identity if has_files else None)


joblib.register_parallel_backend("pitchin", Backend)
