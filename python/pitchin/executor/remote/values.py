"""Unpickles calls, and pickles their results and exceptions."""

from __future__ import annotations

import io
import marshal
import mmap
import os
import pickle
import traceback
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import cloudpickle

from .wire import MAX_BODY_BYTES

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

# A mapping holds a file descriptor, so smaller blobs are copied.
_MIN_MAPPED_BYTES = 4 << 20

_class_tokens: dict[type, int] = {}
"""The classes that came by value. The executor has the originals."""


def load_call(body: bytes, blob_folder: str) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
    """Makes new objects each time, so no call sees what another did to its arguments."""
    pieces, buffers, large_parts = marshal.loads(body)

    def contents(piece: bytes | str) -> bytes | bytearray | mmap.mmap:
        return piece if isinstance(piece, bytes) else _private_copy(os.path.join(blob_folder, piece))

    if len(pieces) == 1 and isinstance(pieces[0], bytes):
        stream: io.BufferedIOBase = io.BytesIO(pieces[0])
    else:
        stream = io.BufferedReader(_Concatenation(memoryview(contents(piece)) for piece in pieces))
    unpickler = pickle.Unpickler(stream, buffers=map(contents, buffers))
    for _ in range(large_parts):
        # The call refers to these through the unpickler's memo.
        unpickler.load()
    function, args, kwargs = unpickler.load()
    _class_tokens.update(unpickler.load())
    return function, args, kwargs


def _private_copy(path: str) -> bytearray | mmap.mmap:
    """Interpreters share the pages of a mapping until they write to them."""
    with open(path, "rb") as file:
        if os.fstat(file.fileno()).st_size < _MIN_MAPPED_BYTES:
            return bytearray(file.read())
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)


class _Concatenation(io.RawIOBase):
    def __init__(self, pieces: Iterable[memoryview]) -> None:
        self._pieces = deque(piece for piece in pieces if piece)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer) -> int:
        if not self._pieces:
            return 0
        target, piece = memoryview(buffer), self._pieces.popleft()
        count = min(len(target), len(piece))
        target[:count] = piece[:count]
        if count < len(piece):
            self._pieces.appendleft(piece[count:])
        return count


def sent_class(token: int) -> type:
    """Stands for a class in a result. The executor's unpickler has its own function for this name."""
    return next(cls for cls, known in _class_tokens.items() if known == token)


class _ResultPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: object) -> Any:
        # A class that went back by value would replace the methods of the original.
        if issubclass(type(obj), type) and obj in _class_tokens:
            return sent_class, (_class_tokens[obj],)
        return super().reducer_override(obj)


def dump_result(result: object) -> bytes:
    file = io.BytesIO()
    try:
        _ResultPickler(file, protocol=5).dump(result)
    except pickle.PicklingError:
        raise
    except Exception as error:
        raise pickle.PicklingError(f"the call's result cannot be pickled: {error}") from error
    if file.tell() >= MAX_BODY_BYTES - 1024:
        raise pickle.PicklingError(f"the call's result is over the limit of {MAX_BODY_BYTES >> 30} GiB")
    return file.getvalue()


def format_exception(error: BaseException) -> str:
    """The traceback, from the first frame outside this package."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def dump_exception(error: BaseException) -> bytes:
    """The length of the traceback's text, a line break, that text, and the pickled exception."""
    text = format_exception(error).encode(errors="backslashreplace")
    return b"%d\n%b%b" % (len(text), text, _pickle_exception(error))


def _pickle_exception(error: BaseException) -> bytes:
    # Plain pickling calls `__init__` with `args`, which fails or changes the message if it has other parameters.
    for stand_in in (error, _WithoutInit(error)):
        with suppress(Exception):
            pickled = dump_result(stand_in)
            copy = pickle.loads(pickled)
            if type(copy) is type(error) and (stand_in is not error or _has_same_text(copy, error)):
                return pickled
    summary = "".join(traceback.format_exception_only(type(error), error)).strip()
    return pickle.dumps(pickle.PicklingError(f"the call raised an exception that cannot be pickled: {summary}"))


def _has_same_text(copy: BaseException, error: BaseException) -> bool:
    def texts(of: BaseException) -> list[str | None]:
        return [argument if isinstance(argument, str) else None for argument in of.args]

    return texts(copy) == texts(error)


class _WithoutInit:
    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        cls = type(self._error)
        builtin = next(base for base in cls.__mro__ if base.__module__ == "builtins")
        return builtin.__new__, (cls,), {**vars(self._error), "args": self._error.args}
