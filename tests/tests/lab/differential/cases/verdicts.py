"""Runs one module of CPython's tests, and prints each test's name with ok, skipped or failed."""

import faulthandler
import fnmatch
import importlib
import json
import subprocess
import sys
import unittest
from collections.abc import Iterator

# Patterns for the end of a test's name.
LEFT_OUT = """
    # They assert how long something takes, or race with a clock or a sleep.
    *[tT]imeout*  *Utime*current*  ItimerTest.*  StressTest.*  SiginterruptTest.*  test_wakeup_fd_early
    test_wakeup_fd_during  test_interprocess_signal  test_keyboard_interrupt_exit_code  test_sigwait_thread
    test_sendall_interrupted*  testSmallReadNonBlocking  testWriteNonBlocking  TCPCloserTest.*
    NonBlockingTCPTests.testAccept  Interrupted*  SendfileUsing*.testCountWithOffset
    test_zombie_fast_process_del  test_leak_fast_process_del_killed  test_communicate_repeated_call*
    *TestCondition.*  *TestBarrier.*  *TestEvent.*  *TestPoll.*  *TestPollEintr.*  TestWait.*  TestIgnoreEINTR.*
    *TestQueue.test_put  *TestQueue.test_get  *TestQueue.test_fork  test_no_import_lock_contention
    *TestProcess.test_terminate  *TestProcess.test_kill  *TestProcess.test_active_children  test_sentinel
    *TestProcess.test_recursion  test_wait_for_threads  test_many_processes  test_parent_process
    *TestPool.test_async  *TestPool.test_terminate  test_map_chunksize  test_map_no_failfast  test_release_task_refs
    *TestPoolWorkerLifetime.*  *TestConnection.test_connection  test_issue16955  test_rapid_restart
    TestResourceTracker.*  test_shared_memory_cleaned_after_process_termination

    # They mostly sleep.
    test_*_dead  test_sigwait  test_sigwaitinfo  test_sigtimedwait  test_issue14725  test_thread_safety

    # They repeat others, in threads, through a proxy or with `select` in place of `poll`.
    WithThreads*  WithManager*  TestSyncManagerTypes.*  ProcessTestCaseNoPoll.*

    # Under Docker, these depend on the modules of the computer's kernel.
    *CAN*  ISOTP*  J1939*  *RDS*  TIPC*  *VSOCK*  *QIPCRTR*  *Bluetooth*  *UDPLITE*  *SCTP*
    LinuxKernelCryptoAPI.*

    # Other programs change the disk's free space meanwhile.
    test_disk_usage
"""
PATTERNS = [word for line in LEFT_OUT.splitlines() for word in line.split("#")[0].split()]

# As with CPython's `--rerun`, a test that fails or hangs runs again in a new process.
TRIES = 3
PATIENCE = 120
RECORD, LOG = "/tmp/verdicts", "/tmp/log"


def name(test: unittest.TestCase) -> str:
    return getattr(test, "test_case", test).id().removeprefix("test.")


def each(suite: unittest.TestSuite) -> Iterator[unittest.TestCase]:
    for test in suite:
        yield from each(test) if isinstance(test, unittest.TestSuite) else [test]


def note(test: unittest.TestCase, verdict: str, reason: str = "") -> None:
    with open(RECORD, "a") as record:
        print(json.dumps([name(test), verdict, reason]), file=record)


def read_record() -> tuple[dict[str, tuple[str, str]], set[str]]:
    """Each test's last verdict with its reason, and the tests that need another try."""
    last, tries = {}, {}
    with open(RECORD) as record:
        for test, verdict, reason in map(json.loads, record):
            last[test] = verdict, reason
            tries[test] = tries.get(test, 0) + (verdict == "started")
    settled = {test for test in last if last[test][0] in ("ok", "skipped") or tries[test] >= TRIES}
    return last, settled


class Result(unittest.TestResult):
    def startTest(self, test: unittest.TestCase) -> None:
        faulthandler.dump_traceback_later(PATIENCE, exit=True)
        note(test, "started")
        self.failures, self.errors, self.skipped = [], [], []

    def stopTest(self, test: unittest.TestCase) -> None:
        if problems := self.failures + self.errors:
            note(test, "failed", problems[0][1])
        else:
            note(test, "skipped" if self.skipped else "ok")


def run_unsettled(module: str) -> None:
    from test import support

    # None would mean every resource, the network included.
    support.use_resources = []
    support.verbose = 0
    support.LOOPBACK_TIMEOUT = support.SHORT_TIMEOUT = PATIENCE
    tests = each(unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(f"test.{module}")))
    tests = [test for test in tests if not any(fnmatch.fnmatchcase(name(test), f"*.{it}") for it in PATTERNS)]
    settled = read_record()[1]
    tests = [test for test in tests if name(test) not in settled]
    unittest.TestSuite(tests).run(Result())


def main(module: str) -> None:
    open(RECORD, "w").close()
    with open(LOG, "w") as log:
        for _ in range(3 * TRIES):
            child = subprocess.run([sys.executable, __file__, module, "child"], stdout=log, stderr=log)
            last, settled = read_record()
            if child.returncode == 0 and len(settled) == len(last):
                break
        else:
            sys.exit(open(LOG).read())
    for test, (verdict, reason) in sorted(last.items()):
        print(test, "failed" if verdict == "started" else verdict)
        if verdict not in ("ok", "skipped"):
            print(test, reason or "ended its process", file=sys.stderr)
    sys.exit(any(verdict not in ("ok", "skipped") for verdict, _ in last.values()))


if __name__ == "__main__":
    (run_unsettled if sys.argv[2:] else main)(sys.argv[1])
