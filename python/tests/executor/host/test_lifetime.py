"""Cancelling, and what is left afterwards."""

import os
import signal
import time
from concurrent.futures import TimeoutError, wait

import pytest

import pitchin


@pytest.fixture
def block():
    return lambda *_: (print("started"), time.sleep(3600))


def test_a_waiting_call_can_be_cancelled_and_a_running_one_killed(block, printed):
    with pitchin.Executor(1, "host") as pool:
        running, waiting, last = pool.submit(block), pool.submit(print, "never"), pool.submit(print, "last")
        printed("started")
        assert (running.cancel(), waiting.cancel()) == (False, True)
        assert wait([waiting]).done == {waiting}
        assert running.kill() and running.cancelled()
        last.result()
        assert not last.kill()
    assert printed("last") == "started\nlast\n"


def test_cancel_futures_also_cancels_the_calls_that_were_sent_ahead(block, printed):
    pool = pitchin.Executor(1, "host")
    futures = [pool.submit(block if n >= 200 else abs, n) for n in range(400)]
    printed("started")
    pool.shutdown(wait=False, cancel_futures=True)
    wait(futures[201:])
    assert all(future.cancelled() for future in futures[201:])
    assert futures[200].running() and futures[200].kill()
    pool.shutdown()


def test_a_timeout_of_map_frees_the_interpreters(block, printed):
    with pitchin.Executor(1, "host") as pool:
        results = pool.map(block, range(5), timeout=0)
        printed("started")
        with pytest.raises(TimeoutError):
            next(results)
        assert pool.submit(abs, -1).result() == 1
    assert printed("started") == "started\n"


def test_an_idle_executor_lets_its_computers_go_and_takes_them_again(cluster):
    with pitchin.Executor(1, "host", idle=1, initializer=os.putenv, initargs=("READY", "yes")) as pool:
        cluster.wait_until_empty()
        assert pool.submit(os.system, 'test "$READY" = yes').result() == 0


def test_an_idle_executor_makes_room_for_a_job(cluster):
    cluster.wait_until_empty()
    with pitchin.Executor(image="host", on="desk", idle=3600):
        assert pitchin.run(["true"], on="desk", cpus=2).status == "succeeded"


START = """
    import os, sys, time
    import pitchin

    def block(_):
        print("started")
        time.sleep(3600)

    pool = pitchin.Executor(image="host")
"""


@pytest.mark.parametrize(
    "rest",
    [
        "with pool: [future.result() for future in [pool.submit(block, n) for n in range(9)]]",
        "[future.result() for future in [pool.submit(block, n) for n in range(9)]]",
    ],
)
def test_ctrl_c_ends_the_program_and_its_calls(project, cluster, rest):
    program = project(f"{START}    import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n    {rest}")
    assert program.stdout.readline() == "started\n"
    program.send_signal(signal.SIGINT)
    assert program.communicate()[1].endswith("KeyboardInterrupt\n")
    cluster.wait_until_empty()


def test_nothing_is_left_after_a_kill_although_a_forked_child_lives(project, cluster):
    rest = """
    if os.fork() == 0:
        try:
            pool.submit(abs, 1)
        except RuntimeError:
            sys.exit()
    assert os.wait()[1] == 0
    if os.fork() == 0:
        sys.stdin.read()
        sys.exit()
    pool.submit(block, 0).result()
    """
    program = project(START + rest)
    assert program.stdout.readline() == "started\n"
    assert cluster.workspaces()
    program.kill()
    cluster.wait_until_empty()
