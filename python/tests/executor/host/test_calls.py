"""Results, exceptions, prints and large values. Functions are local, so that workers need not import pytest."""

import asyncio
import ctypes
import functools
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import wait

import pytest

import pitchin
from pitchin.executor import WorkerLost, calls
from pitchin.executor.scheduler import MAX_AHEAD_BYTES

MIB = 1 << 20


@pytest.fixture(scope="module")
def shared_pool(cluster):
    cluster.wait_until_empty()
    with pitchin.Executor(image="host", idle=3600) as pool:
        yield pool


@pytest.fixture
def pool(shared_pool, monkeypatch):
    """A test that fails may leave calls that never end."""
    futures, submit = [], shared_pool.submit

    def remember(*args, **kwargs):
        future = submit(*args, **kwargs)
        futures.append(future)
        return future

    monkeypatch.setattr(shared_pool, "submit", remember)
    yield shared_pool
    for future in reversed(futures):
        future.kill()


@pytest.fixture
def sent_bytes(monkeypatch):
    sizes, write = [], pitchin.Process.write
    monkeypatch.setattr(pitchin.Process, "write", lambda self, data: (sizes.append(len(data)), write(self, data)))
    return lambda: sum(sizes)


def test_each_free_core_has_an_interpreter_with_one_thread(pool, cluster, printed):
    def occupy():
        print(os.environ["PITCHIN_COMPUTER"], os.getpid(), os.environ["OMP_NUM_THREADS"], "started")
        time.sleep(3600)

    futures = [pool.submit(occupy) for _ in range(5)]
    lines = printed("1 started", 4).splitlines()
    assert pool.max_workers == len(set(lines)) == 4
    assert [future.running() for future in futures] == [True] * 4 + [False]
    assert sorted(each["ran_on"] for each in cluster.workspaces()) == ["desk", "tower"]
    assert all([future.kill() for future in reversed(futures)])


def test_many_short_calls_keep_their_order(pool):
    offset = 7
    assert list(pool.map(lambda n: n + offset, range(5000))) == list(range(7, 5007))


def test_short_calls_do_not_stay_behind_long_ones(pool):
    def run(is_long):
        time.sleep(3600 if is_long else 0)

    # By then calls travel in groups, and both interpreters of some computer get a long one.
    futures = [pool.submit(run, 500 <= n < 503) for n in range(1000)]
    wait(futures[:500] + futures[503:])
    assert all([future.kill() for future in futures[500:503]])


def test_map_with_a_buffer_takes_an_endless_input(pool):
    results = pool.map(abs, iter(lambda: -1, None), buffersize=3)
    assert [next(results) for _ in range(10)] == [1] * 10


def test_asyncio_can_use_it(pool):
    async def main():
        return await asyncio.get_running_loop().run_in_executor(pool, pow, 2, 5)

    assert asyncio.run(main()) == 32


def test_an_exception_is_itself_with_the_remote_traceback(pool):
    class Finicky(Exception):
        def __init__(self, item, count):
            super().__init__(f"{count} of {item}")
            self.count = count

    class Wordy(Exception):
        def __init__(self, item):
            super().__init__(f"no {item}")

    def fail(kind, *args):
        raise kind(*args) from KeyError("the first cause")

    error = pool.submit(fail, Finicky, "tea", 3).exception()
    assert (type(error), str(error), error.count) == (Finicky, "3 of tea", 3)
    shown = "".join(traceback.format_exception(error))
    assert "raise kind(*args)" in shown and "the first cause" in shown and "interpreter.py" not in shown
    assert str(pool.submit(fail, Wordy, "tea").exception()) == "no tea"
    error = pool.submit(open, "/missing").exception()
    assert (type(error), error.errno, error.filename) == (FileNotFoundError, 2, "/missing")


def test_what_cannot_be_pickled_fails_only_its_own_future(pool):
    class Unloadable:
        def __reduce__(self):
            return int, ("not a number",)

    def fail():
        raise ValueError("held", threading.Lock())

    lock = threading.Lock()
    cases = [
        (pool.submit(lambda: lock), pickle.PicklingError, "the call cannot be pickled"),
        (pool.submit(id, lock), pickle.PicklingError, "the call cannot be pickled"),
        (pool.submit(id, pool), pickle.PicklingError, "an executor cannot be pickled"),
        (pool.submit(id, Unloadable()), ValueError, "not a number"),
        (pool.submit(lambda: threading.Lock()), pickle.PicklingError, "result cannot be pickled"),
        (pool.submit(Unloadable), pickle.UnpicklingError, "result cannot be unpickled"),
        (pool.submit(fail), pickle.PicklingError, "cannot be pickled: ValueError: .'held'"),
    ]
    for future, kind, text in cases:
        with pytest.raises(kind, match=text):
            future.result()
    assert pool.submit(abs, -1).result() == 1


def test_prints_are_shown_before_the_result(pool, capsys):
    def speak():
        print("from Python \N{SNOWMAN}")
        print("to stderr", file=sys.stderr)
        ctypes.CDLL(None).printf(b"from C\n")
        subprocess.run(["echo", "from a child"])
        print("x" * 300_000, end="")
        return sys.stdin.read()

    assert pool.submit(speak).result() == ""
    assert capsys.readouterr() == ("from Python \N{SNOWMAN}\nfrom C\nfrom a child\n" + "x" * 300_000, "to stderr\n")


def test_a_call_that_kills_its_interpreter_fails_alone_after_three_tries(pool, printed):
    def crash():
        print("trying")
        os.kill(os.getpid(), signal.SIGSEGV)

    futures = [pool.submit(crash) if n == 100 else pool.submit(abs, n) for n in range(200)]
    with pytest.raises(WorkerLost, match=r"was killed by SIGSEGV \(attempt 3 of 3\)"):
        futures.pop(100).result()
    assert printed("trying") == "trying\n" * 3
    assert [future.result() for future in futures] == [n for n in range(200) if n != 100]


def test_a_call_may_fork(pool):
    def crash_with_a_child():
        if os.fork():
            os._exit(4)
        time.sleep(3600)

    assert pool.submit(os.fork).result() != 0
    assert "exited with 4" in str(pool.submit(crash_with_a_child).exception())


@pytest.mark.parametrize("kind", ["bytes", "buffer", "list", "tuple", "partial", "closure"])
def test_a_large_value_crosses_to_each_worker_once(pool, sent_bytes, kind):
    data = os.urandom(MIB)
    words = [data[start : start + 128] for start in range(0, MIB, 128)]

    def size(value, *_):
        return len(value)

    submit = {
        "bytes": lambda n: pool.submit(size, data, n),
        "buffer": lambda n: pool.submit(size, pickle.PickleBuffer(bytearray(data)), n),
        "list": lambda n: pool.submit(lambda _, value: len(value), ["before"] * n, value=words),
        "tuple": lambda n: pool.submit(lambda pair: len(pair[1]), (str(n), words)),
        "partial": lambda n: pool.submit(functools.partial(size, words, n)),
        "closure": lambda n: pool.submit(lambda: size(words, n)),
    }[kind]
    for _ in range(2):
        assert {future.result() for future in [submit(n) for n in range(10)]} <= {len(data), len(words)}
    assert MIB < sent_bytes() < 2.3 * MIB


@pytest.mark.parametrize("wrap", [lambda value: value, pickle.PickleBuffer])
def test_a_large_value_is_never_stale_and_never_shared(pool, wrap):
    def take(value):
        last, value[-1] = value[-1], 99
        return last

    value, futures = bytearray(5 * MIB), []
    for n in (1, 2):
        value[-1] = n
        futures += [pool.submit(take, wrap(value)) for _ in range(6)]
    assert [future.result() for future in futures] == [1] * 6 + [2] * 6


def test_an_object_that_occurs_twice_in_a_large_call_is_still_one(pool):
    rows = [[n] for n in range(30_000)]
    assert pool.submit(lambda row, a, b: a is b and a[5] is row, rows[5], rows, rows).result()


def test_submit_waits_while_too_much_is_unsent(pool, monkeypatch, printed, eventually):
    monkeypatch.setattr(calls, "MAX_WAITING_BYTES", MIB)
    blockers = [pool.submit(lambda: (print("started"), time.sleep(3600))) for _ in range(4)]
    printed("started", 4)
    futures, values = [], (bytes([n]) * MAX_AHEAD_BYTES for n in range(4))
    submitter = threading.Thread(target=lambda: futures.extend(pool.submit(len, value) for value in values))
    submitter.start()
    eventually(lambda: futures and sys._current_frames()[submitter.ident].f_code.co_name == "wait")
    assert len(futures) == 1
    for blocker in blockers:
        blocker.kill()
    submitter.join()
    assert [future.result() for future in futures] == [MAX_AHEAD_BYTES] * 4
