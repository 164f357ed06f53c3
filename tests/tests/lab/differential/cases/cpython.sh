# shellcheck shell=bash disable=SC2164
# CPython's own tests. Each prints one line for each test, and those are compared one by one.

verdicts() {
    cd /tmp
    python3 /work/cases/verdicts.py "$1"
}

#: prints test_os.ForkTests.test_fork ok
case_cpython_os() {
    verdicts test_os
}

#: prints test_subprocess.POSIXProcessTestCase.test_start_new_session ok
case_cpython_subprocess() {
    verdicts test_subprocess
}

#: prints test_signal.PendingSignalsTests.test_pthread_sigmask ok
case_cpython_signal() {
    verdicts test_signal
}

#: prints test_pty.PtyTest.test_fork ok
case_cpython_pty() {
    verdicts test_pty
}

#: prints test_shutil.TestCopyTree.test_copytree_simple ok
case_cpython_shutil() {
    verdicts test_shutil
}

#: prints test_multiprocessing_fork.WithProcessesTestPool.test_map ok
case_cpython_multiprocessing() {
    verdicts test_multiprocessing_fork
}

#: prints test_socket.RecvmsgSCMRightsStreamTest.testFDPassSimple ok
case_cpython_socket() {
    verdicts test_socket
}
