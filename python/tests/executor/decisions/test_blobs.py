import gc
import weakref

from pitchin.executor.blobs import Blob, BlobStore, WorkerBlobs


def test_equal_contents_are_held_once_and_only_while_needed():
    store, value = BlobStore(), bytearray(1000)
    first, is_new = store.snapshot(memoryview(value))
    assert is_new
    value[-1] = 1
    changed, is_new = store.snapshot(memoryview(value))
    assert is_new and changed.name != first.name and first.data == bytes(1000)
    assert store.snapshot(bytes(1000)) == (first, False)
    reference = weakref.ref(first)
    del first
    gc.collect()
    assert reference() is None


def test_a_worker_keeps_what_is_in_use_and_the_most_recent_of_the_rest():
    a, b, c = (Blob(name, bytes(10)) for name in "abc")
    worker = WorkerBlobs(max_unused_bytes=10)
    assert worker.acquire([a, a, b, c]) == [a, b, c]
    worker.release([a, c, b])
    assert worker.evict() == ["c"]
    assert worker.acquire([a, b, c]) == [c]
    assert worker.evict() == []
