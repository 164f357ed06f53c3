"""The last test kills a worker's node, so nothing can run after these."""

import os
import signal
import time

import pitchin


def test_a_computer_that_does_not_start_holds_up_no_other(cluster):
    cluster.wait_until_empty()
    with cluster.frozen("tower"), pitchin.Executor(image="host") as pool:
        assert list(pool.map(abs, range(100))) == list(range(100))


def strand_calls(pool, capsys, eventually):
    """Returns calls that finish only on desk, once one of them runs on tower."""

    def finish_only_on_desk():
        if os.environ["PITCHIN_COMPUTER"] != "desk":
            print("stranded")
            time.sleep(3600)
        time.sleep(0.1)
        return "finished"

    def is_stranded():
        if all(future.done() for future in futures):
            # A computer joins again only while calls are waiting.
            futures.extend(pool.submit(finish_only_on_desk) for _ in range(20))
        return "stranded" in capsys.readouterr().out

    futures = []
    eventually(is_stranded)
    return futures


def test_the_calls_of_a_frozen_or_killed_worker_run_elsewhere(cluster, capsys, eventually, caplog):
    cluster.wait_until_empty()
    with pitchin.Executor(image="host") as pool:
        futures = strand_calls(pool, capsys, eventually)
        with cluster.frozen("tower"):
            assert {future.result() for future in futures} == {"finished"}
        assert "going on without tower" in caplog.text
        capsys.readouterr()

        futures = strand_calls(pool, capsys, eventually)
        cluster.signal_node("tower", signal.SIGKILL)
        assert {future.result() for future in futures} == {"finished"}
