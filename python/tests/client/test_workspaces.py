import hashlib
import os
import threading

import pytest

import pitchin


def names():
    return [each["name"] for each in pitchin.Client.default().request("GET", "/v1/workspaces")["workspaces"]]


@pytest.fixture(scope="module")
def workspace():
    with pitchin.Workspace(env={"WHO": "me"}) as workspace:
        yield workspace
    assert workspace.name not in names()


def test_commands_share_files_that_can_be_copied(workspace, folder):
    (folder / "in").mkdir()
    (folder / "in/a").write_text("one\n")
    workspace.upload("in")
    workspace.upload("in/.", "in")
    result = workspace.exec("cat in/* - >both; echo $WHO $MORE; pwd >&2", stdin=b"two\n", env={"MORE": "too"})
    assert (result.status, result.exit_code, result.stdout, result.stderr) == ("succeeded", 0, "me too\n", "/work\n")
    workspace.download("both")
    assert (folder / "both").read_text() == "one\ntwo\n"
    with pytest.raises(pitchin.Error, match="missing"):
        workspace.download("missing")


def test_failures_and_timeouts_are_results(workspace):
    assert workspace.exec("exit 4", stdin=bytes(8 << 20)).exit_code == 4
    assert workspace.exec(["no-such-program"]).status == "failed"
    with pytest.raises(pitchin.CommandFailed) as raised:
        workspace.exec(["sleep", "999"], timeout=0.1, check=True)
    assert raised.value.code == "timeout"


def test_streams_are_live_and_exact(workspace):
    data = os.urandom(6 << 20)
    with workspace.spawn(["cat"]) as process:
        process.write(b"ping")
        assert process.read() == ("stdout", b"ping")
        threading.Thread(target=lambda: (process.write(data), process.close_stdin())).start()
        echoed = b"".join(piece for _, piece in process)
        assert hashlib.sha256(echoed).digest() == hashlib.sha256(data).digest()
        assert process.wait().exit_code == 0
        with pytest.raises(BrokenPipeError):
            process.write(b"late")


def test_a_signal_reaches_the_command(workspace):
    with workspace.spawn("trap 'exit 7' USR1; echo ready; while :; do sleep 0.05; done") as process:
        process.read()
        process.send_signal("USR1")
        assert process.wait().exit_code == 7


def test_closing_ends_the_command_and_wakes_the_reader(workspace, eventually):
    process = workspace.spawn("echo $$; exec sleep 999")
    is_alive = f"kill -0 {int(process.read()[1])}"
    workspace.exec(is_alive, check=True)
    reader = threading.Thread(target=process.read)
    reader.start()
    process.close()
    reader.join()
    eventually(lambda: workspace.exec(is_alive).exit_code == 1)


def test_a_named_workspace_stays():
    with pitchin.Workspace(name="kept", on="tower") as workspace:
        workspace.exec("echo still >here", check=True)
    again = pitchin.Workspace.open("kept")
    assert (again.ran_on, again.exec(["cat", "here"]).stdout) == ("tower", "still\n")
    again.remove()
    with pytest.raises(pitchin.Error, match="no workspace called 'kept'"):
        pitchin.Workspace.open("kept")


def test_a_temporary_workspace_goes_with_its_process_and_not_with_a_fork(start_program, eventually):
    program = start_program("""
        import os, sys, pitchin
        with pitchin.Workspace() as workspace:
            if os.fork() == 0:
                sys.exit()
            os.wait()
            if os.fork():
                print(workspace.exec(["echo", workspace.name]).stdout, end="")
            sys.stdin.read()
    """)
    name = program.stdout.readline().strip()
    assert name in names()
    program.kill()
    eventually(lambda: name not in names())
