"""Large values, which are known by their contents and cross to each worker once."""

from __future__ import annotations

import hashlib
import weakref
from collections import Counter, OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass

MAX_UNUSED_BYTES = 2 << 30
"""How much a worker keeps of the blobs that none of its calls need."""
_SAMPLE_BYTES = 64


@dataclass(frozen=True, eq=False)
class Blob:
    name: str
    data: bytes


class BlobStore:
    """Holds one copy of a value for as long as any call needs it."""

    def __init__(self) -> None:
        self._by_name: weakref.WeakValueDictionary[str, Blob] = weakref.WeakValueDictionary()
        self._by_sample: weakref.WeakValueDictionary[tuple[int, bytes], Blob] = weakref.WeakValueDictionary()

    def snapshot(self, value: bytes | memoryview) -> tuple[Blob, bool]:
        """Returns a blob with the value's present contents, and whether that is new."""
        sample = len(value), bytes(value[:_SAMPLE_BYTES])
        similar = self._by_sample.get(sample)
        # Comparing is many times faster than copying and hashing.
        if similar and similar.data.startswith(value):
            return similar, False
        data = bytes(value)
        new = Blob(hashlib.sha256(data).hexdigest(), data)
        blob = self._by_sample[sample] = self._by_name.setdefault(new.name, new)
        return blob, blob is new


class WorkerBlobs:
    """Which blobs a worker has. Those that are unused are evicted in LRU order."""

    def __init__(self, max_unused_bytes: int = MAX_UNUSED_BYTES) -> None:
        self._max_unused_bytes = max_unused_bytes
        self._users: Counter[str] = Counter()
        self._unused: OrderedDict[str, int] = OrderedDict()
        self._unused_bytes = 0

    def acquire(self, blobs: Iterable[Blob]) -> list[Blob]:
        """Notes that a call is sent. Returns the blobs that must go first."""
        missing = []
        for blob in blobs:
            if blob.name in self._unused:
                self._unused_bytes -= self._unused.pop(blob.name)
            elif blob.name not in self._users:
                missing.append(blob)
            self._users[blob.name] += 1
        return missing

    def release(self, blobs: Iterable[Blob]) -> None:
        """Notes that a call has left the worker."""
        for blob in blobs:
            self._users[blob.name] -= 1
            if not self._users[blob.name]:
                del self._users[blob.name]
                self._unused[blob.name] = len(blob.data)
                self._unused_bytes += len(blob.data)

    def evict(self) -> list[str]:
        """The names to delete. Ask only after `acquire`, so that a blob over the limit lasts from call to call."""
        names = []
        while self._unused_bytes > self._max_unused_bytes:
            name, size = self._unused.popitem(last=False)
            self._unused_bytes -= size
            names.append(name)
        return names
