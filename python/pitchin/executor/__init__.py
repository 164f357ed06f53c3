"""A `concurrent.futures.Executor` over all your own computers.

- `executor` and `futures` are what the user calls.
- `pool` is the one thread that owns all state, with `workers` for its computers and `calls` for its results.
- `scheduler`, `shares`, `membership` and `blobs` make its decisions, free of I/O.
- `fleet`, `boot` and `link` start a workspace and carry its stream.
- `pickling` and `modules` are what travels.
- `remote` is the program in each workspace.
"""

from pitchin.executor.errors import InitializerFailed, WorkerLost
from pitchin.executor.executor import Executor
from pitchin.executor.futures import CallFuture

__all__ = ["CallFuture", "Executor", "InitializerFailed", "WorkerLost"]
