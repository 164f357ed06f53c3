import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import pitchin


def test_importing_loads_nothing_more():
    code = "import sys, pitchin; print([name for name in sys.modules if name.startswith(('pitchin.', 'http'))])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
    assert all(getattr(pitchin, name) for name in pitchin.__all__)


def test_files_go_in_and_come_back(folder):
    (folder / "data").mkdir()
    (folder / "data/words").write_text("b\na\n")
    files = [Path("data/words"), ("data", "in/all")]
    script = "sort words in/all/words - >out/sorted; echo $WHO; echo note >&2"
    job = pitchin.run(script, files=files, out="made", stdin="c\n", env={"WHO": "me"}, memory="64m", timeout=99.5)
    assert (job.status, job.exit_code, job.stdout, job.stderr) == ("succeeded", 0, "me\n", "note\n")
    assert [(output.path, output.size) for output in job.outputs] == [("sorted", 10)]
    assert job.output_path == folder / "made" and job.ran_on in ("desk", "tower")
    assert (folder / "made/sorted").read_text() == "a\na\nb\nb\nc\n"
    limits = job.raw["given"]["limits"]
    assert (limits["memory_bytes"], limits["timeout_ms"]) == (64 << 20, 99_500)
    assert pitchin.run(["cat", "data/words", "-"], files=".", stdin=folder / "data/words").stdout == "b\na\n" * 2


def test_stdout_and_outputs_are_whole(folder):
    job = pitchin.run("seq 100000; cd out; seq 1100 | xargs touch")
    assert job.stdout == "".join(f"{number}\n" for number in range(1, 100_001))
    assert sorted(int(output.path) for output in job.outputs) == list(range(1, 1101))
    assert job.output_path == folder / "pitchin-out" / job.job_id


def test_a_failure_is_a_result_unless_it_is_checked():
    assert pitchin.run(["no-such-program"]).error.message
    with pytest.raises(pitchin.CommandFailed, match="exited with code 3\nbroken") as raised:
        pitchin.run("echo broken >&2; exit 3", check=True)
    assert pickle.loads(pickle.dumps(raised.value)).result.exit_code == 3


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({"files": ["missing"]}, "input"),
        ({"memory": "much"}, "usage"),
        ({"timeout": -1}, "usage"),
        ({"tag": "A B"}, "usage"),
    ],
)
def test_bad_requests_raise(options, code):
    with pytest.raises(pitchin.Error) as raised:
        pitchin.run(["true"], **options)
    assert raised.value.code == code


def test_an_unknown_keyword_is_a_type_error():
    with pytest.raises(TypeError, match="'cores'"):
        pitchin.run(["true"], cores=2)


def test_a_job_can_be_followed_and_cancelled():
    client = pitchin.Client()
    job = client.submit(r"printf '\377\n'; exec sleep 999", tag="followed")
    assert next(client.logs(job, follow=True)) == b"\xff\n"
    with pytest.raises(TimeoutError):
        client.wait(job, timeout=0)
    assert client.cancel(job.job_id).status == "cancelled"
    assert [each.job_id for each in client.jobs(tag="followed")] == [job.job_id]
    client.remove(job)
    with pytest.raises(pitchin.Error) as raised:
        client.job(job)
    assert raised.value.code == "not_found"


def test_ctrl_c_cancels_the_job(start_program, eventually):
    client = pitchin.Client()
    program = start_program("""
        import pitchin, signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        pitchin.run(["sleep", "999"], tag="interrupted")
    """)
    job = eventually(lambda: next(client.jobs(tag="interrupted", status="running"), None))
    program.send_signal(signal.SIGINT)
    assert program.wait() == -signal.SIGINT
    assert client.job(job).status == "cancelled"


def test_threads_share_a_client_and_no_proxy_is_used(monkeypatch):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:8099")
    client = pitchin.Client()
    with ThreadPoolExecutor(4) as threads:
        printed = threads.map(lambda word: client.run(["echo", word]).stdout, "abcd")
    assert list(printed) == ["a\n", "b\n", "c\n", "d\n"]


def test_the_node_of_pitchin_home_is_started_again_when_needed(folder, monkeypatch):
    monkeypatch.setenv("PITCHIN_HOME", str(folder / "home"))
    down = [sys.executable, "-m", "pitchin", "down"]
    try:
        first = pitchin.Client.default().status()
        assert len(first.computers) == 1
        program = os.readlink(f"/proc/{first.raw['pid']}/exe")
        assert program == os.path.realpath(Path(sys.prefix, "bin/pitchin"))
        subprocess.run(down, check=True)
        assert pitchin.Client.default().status().raw["pid"] != first.raw["pid"]
    finally:
        subprocess.run(down, check=True)


def test_waiting_goes_on_across_a_restart_of_the_node(eventually):
    client = pitchin.Client()
    job = client.submit(["sleep", "999"])
    eventually(lambda: client.job(job).status == "running")
    with ThreadPoolExecutor(1) as threads:
        waiting = threads.submit(client.wait, job)
        try:
            subprocess.run([sys.executable, "-m", "pitchin", "down"], check=True)
        finally:
            client.cancel(job)
        assert waiting.result().status == "cancelled"


def test_a_node_that_cannot_start_says_why(folder):
    (folder / "file").touch()
    with pytest.raises(pitchin.Error, match="file"):
        pitchin.Client(folder / "file/home").status()
