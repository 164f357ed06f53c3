"""Pickles calls, and unpickles what comes back."""

from __future__ import annotations

import functools
import importlib
import io
import linecache
import marshal
import pickle
import re
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures.process import _RemoteTraceback
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import cloudpickle

from pitchin.executor.blobs import Blob, BlobStore
from pitchin.executor.remote.wire import PACKAGE

LARGE_BYTES = 64 << 10
_OWN_PIECE_BYTES = 256 << 10
"""The pickler writes a string or bytes of this size in one call. Its own frames are smaller."""
_MAX_SEARCH_DEPTH = 6
_MAX_SEARCH_WIDTH = 32
_FRAME_WITHOUT_SOURCE = re.compile(r'^  File "(.+)", line (\d+), in .*\n(?!    )', re.MULTILINE)


@dataclass(frozen=True)
class Pickled:
    body: bytes
    blobs: tuple[Blob, ...]
    size: int
    """Of the body, and of the blobs that no other call had."""


class Codec:
    """Threads can share one."""

    def __init__(self) -> None:
        self._store = BlobStore()
        self._classes: dict[int, type] = {}

    def dump_call(self, function: Callable[..., object], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Pickled:
        """Takes a snapshot: later changes to the arguments do not reach the call."""
        call = (function, args, kwargs)
        try:
            try:
                return self._dump(call, [], _Sink(LARGE_BYTES))
            except _TooLarge:
                return self._dump(call, list(_large_parts(call, _MAX_SEARCH_DEPTH, set())), _Sink())
        except pickle.PicklingError:
            raise
        except Exception as error:
            raise pickle.PicklingError(f"the call cannot be pickled: {error}") from error

    def load_result(self, data: bytes | memoryview, what: str = "result") -> Any:
        try:
            return _ResultUnpickler(data, self._classes).load()
        except BaseException as error:
            raise pickle.UnpicklingError(f"the call's {what} cannot be unpickled here: {error!r}") from error

    def load_exception(self, data: bytes, computer: str) -> BaseException:
        length, _, rest = data.partition(b"\n")
        error: BaseException
        try:
            error = self.load_result(rest[int(length) :], "exception")
        except pickle.UnpicklingError as failure:
            error = failure
        # Some classes, such as frozen dataclasses, refuse attributes.
        object.__setattr__(error, "__cause__", remote_traceback(rest[: int(length)], computer))
        return error

    def _dump(self, call: object, large_parts: list[object], sink: _Sink) -> Pickled:
        """Each large part is a pickle of its own, whose bytes do not depend on the rest of the call.

        They all share one memo, so objects that occur in several are still one object on the worker.
        """
        pickler = _CallPickler(sink)
        for part in large_parts:
            pickler.dump(part)
            sink.end_piece()
        pickler.dump(call)
        pickler.dump({cls: id(cls) for cls in pickler.classes})
        sink.end_piece()
        self._classes.update((id(cls), cls) for cls in pickler.classes)
        blobs: dict[Blob, bool] = {}

        def place(piece: bytes | memoryview) -> bytes | str:
            if len(piece) < LARGE_BYTES:
                return bytes(piece)
            blob, is_new = self._store.snapshot(piece)
            blobs.setdefault(blob, is_new)
            return blob.name

        body = marshal.dumps((list(map(place, sink.pieces)), list(map(place, sink.buffers)), len(large_parts)))
        return Pickled(body, tuple(blobs), len(body) + sum(len(blob.data) for blob in blobs if blobs[blob]))


def remote_traceback(text: bytes, computer: str) -> BaseException:
    """A worker lacks the source of `__main__`, so those lines are filled in here."""

    def with_source(frame: re.Match[str]) -> str:
        is_source = frame[1].endswith(".py") or frame[1] in linecache.cache
        line = linecache.getline(frame[1], int(frame[2])).strip() if is_source else ""
        return f"{frame[0]}    {line}\n" if line else frame[0]

    filled = _FRAME_WITHOUT_SOURCE.sub(with_source, text.decode()).rstrip()
    return _RemoteTraceback(f"on {computer}\n{filled}")  # type: ignore[arg-type]


class _TooLarge(BaseException):
    """It is not an `Exception`, so that it is never taken for a failure to pickle."""


class _Sink:
    """Collects a pickle in pieces. Large buffers, such as those of arrays, are kept apart and not yet copied."""

    def __init__(self, limit: int = sys.maxsize) -> None:
        self.pieces: list[bytes | memoryview] = []
        self.buffers: list[memoryview] = []
        self._parts: list[bytes] = []
        self._room = limit

    def write(self, data: bytes | bytearray | pickle.PickleBuffer) -> None:
        piece = data if type(data) is bytes else pickle.PickleBuffer(data).raw()
        if len(piece) >= _OWN_PIECE_BYTES:
            self.end_piece()
            self.pieces.append(piece)
            return
        self._room -= len(piece)
        if self._room <= 0:
            raise _TooLarge
        self._parts.append(bytes(piece))

    def end_piece(self) -> None:
        if self._parts:
            self.pieces.append(b"".join(self._parts))
            self._parts.clear()

    def keeps_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        if len(view) >= LARGE_BYTES:
            self.buffers.append(view)
        return len(view) < LARGE_BYTES


class _WorkerMain:
    """Unpickles as the worker's `__main__`. After `python -m`, relative imports need its package."""

    def __reduce__(self) -> tuple[Any, ...]:
        package = getattr(sys.modules["__main__"], "__package__", None)
        return importlib.import_module, ("__main__",), {"__package__": package} if package else None


class _WorkerGlobals:
    def __reduce__(self) -> tuple[Any, ...]:
        return vars, (_WorkerMain(),)


class _CallPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, sink: _Sink) -> None:
        super().__init__(sink, protocol=5, buffer_callback=sink.keeps_in_band)
        self.classes: list[type] = []
        """Those that were pickled by value."""
        # Otherwise each call would get globals of its own, and never see those that the initializer set.
        self.globals_ref[id(vars(sys.modules["__main__"]))] = _WorkerGlobals()

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is types.CodeType:
            # cloudpickle drops the file's name, which tracebacks need. Format 2 does not depend on reference counts.
            with suppress(ValueError):
                return marshal.loads, (marshal.dumps(obj, 2),)
        reduced = super().reducer_override(obj)
        if reduced is not NotImplemented and issubclass(type(obj), type):
            self.classes.append(obj)
        return reduced


class _ResultUnpickler(pickle.Unpickler):
    def __init__(self, data: bytes | memoryview, classes: Mapping[int, type]) -> None:
        super().__init__(io.BytesIO(data))
        self._classes = classes

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (f"{PACKAGE}.values", "sent_class"):
            return self._classes.__getitem__
        return super().find_class(module, name)


def _large_parts(value: object, depth: int, seen: set[int]) -> Iterator[object]:
    """The innermost large objects in a large one, as far as small containers and closures lead."""
    large = [child for child in _children(value) if _is_large(child)] if depth else []
    for child in large:
        if id(child) not in seen:
            seen.add(id(child))
            yield from _large_parts(child, depth - 1, seen)
    if not large:
        yield value


def _children(value: Any) -> Iterable[object]:
    """Only what is sure to be pickled with it: the class of any other object may leave parts out."""
    if type(value) in (tuple, list, dict) and len(value) <= _MAX_SEARCH_WIDTH:
        yield from value.values() if type(value) is dict else value
    elif type(value) is functools.partial:
        yield from (value.func, value.args, value.keywords)
    elif type(value) is types.FunctionType and "<locals>" in value.__qualname__:
        for cell in value.__closure__ or ():
            with suppress(ValueError):
                yield cell.cell_contents


def _is_large(value: object) -> bool:
    try:
        _CallPickler(_Sink(LARGE_BYTES)).dump(value)
    except _TooLarge:
        return True
    return False
