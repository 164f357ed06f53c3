"""Tests of the notebook's processes and of single cells, run directly with no node or sandbox.

It uses the interpreter that runs it, and the `node` beside that.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

SOURCES = Path(os.environ.get("RUNTIME_SOURCES") or Path(__file__).parent / "../../node/services/src/runtimes")
NODE = str(Path(sys.executable).with_name("node"))
Result = tuple[int, str, str]


class Notebook(unittest.TestCase):
    language: str
    own_pid: str
    patience: str | None = None

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.addCleanup(self.stop_kernel)
        self.has_kernel = False

    def stop_kernel(self) -> None:
        if self.has_kernel:
            os.killpg(int(self.cell(self.own_pid)[1]), signal.SIGKILL)

    def command(self, module: str) -> list[str]:
        """What `bundle.rs` makes."""
        interpreter, extension = ([sys.executable, "-c"], "py") if self.language == "python" else ([NODE, "-e"], "js")
        sources = {file.stem: file.read_text() for file in (SOURCES / self.language).glob(f"*.{extension}")}
        bundle = "\f".join(field for pair in sources.items() for field in pair)
        if self.patience:
            bundle = re.sub(r"(PATIENCE_\w+ = )\d+", rf"\g<1>{self.patience}", bundle)
        return [*interpreter, sources["loader"], module, bundle]

    def wrap(self, client: list[str]) -> list[str]:
        return client

    def start(self, code: str, stdin: str = "") -> "subprocess.Popen[str]":
        self.has_kernel = True
        words = [*self.command("client"), str(self.folder / "out")]
        if self.language == "python":
            words[1:1] = ["-I", "-S", "-B"]
        words = self.wrap(words)
        with tempfile.TemporaryFile() as request:
            request.write(f"{len(code.encode())}\n{code}{stdin}".encode())
            request.seek(0)
            pipe, env = subprocess.PIPE, {**os.environ, "TMPDIR": str(self.folder)}
            return subprocess.Popen(words, stdin=request, stdout=pipe, stderr=pipe, text=True, cwd=self.folder, env=env)

    def finish(self, client: "subprocess.Popen[str]") -> Result:
        stdout, stderr = client.communicate(timeout=120)
        return client.returncode, stdout, stderr

    def cell(self, code: str, stdin: str = "") -> Result:
        return self.finish(self.start(code, stdin))

    def shows(self, code: str, stdout: str, stdin: str = "") -> None:
        self.assertEqual(self.cell(code, stdin), (0, stdout, ""))

    def fails(self, code: str, pattern: str) -> str:
        status, _, stderr = self.cell(code)
        self.assertEqual(status, 1, stderr)
        self.assertRegex(stderr, pattern)
        return stderr

    def begin(self, code: str) -> "subprocess.Popen[str]":
        """Starts a cell, and waits for its first line."""
        client = self.start(code)
        assert client.stdout
        self.assertEqual(client.stdout.readline(), "begun\n")
        return client

    def interrupt(self, code: str, stop: int = signal.SIGTERM) -> Result:
        client = self.begin(code)
        client.send_signal(stop)
        return self.finish(client)

    def check_afresh(self, is_gone: str, true: str) -> None:
        status, stdout, stderr = self.cell(is_gone)
        self.assertEqual((status, stdout), (0, true))
        self.assertIn("starts afresh", stderr)
        self.shows("1", "1\n")

    def program(self, name: str, code: str, *before: str) -> Result:
        (self.folder / name).write_text(code)
        words = [*self.command("program"), *before, name, "-a"]
        ran = subprocess.run(words, capture_output=True, text=True, cwd=self.folder, timeout=120)
        return ran.returncode, ran.stdout, ran.stderr


class Python(Notebook):
    language = "python"
    own_pid = "import os; os.getpid()"

    def test_state_values_and_streams(self) -> None:
        (self.folder / "socket.py").write_text("raise SystemExit('not the standard one')")
        self.shows("import asyncio, ctypes, os\nx = 'é'", "")
        self.shows("x * 2", "'éé'\n")
        self.shows("x;", "")
        self.shows("await asyncio.sleep(0)\nawait asyncio.sleep(0, 7)", "7\n")
        self.shows("asyncio.run(asyncio.sleep(0, _))", "7\n")
        self.shows("print(1); os.system('echo 2'); ctypes.CDLL(None).puts(b'3');", "1\n2\n3\n")
        self.shows("input()", "'typed'\n", stdin="typed\nunread\n")
        self.fails("input()", "EOFError")
        self.shows("print('x' * 300_000)", "x" * 300_000 + "\n")
        self.shows("open('made.py', 'w').write('y = 3')", "")
        self.shows("import made, sys; print(made.y); sys.exit()", "3\n")
        self.fails("sys.exit(4)", "SystemExit: 4")
        self.shows("import multiprocessing\ndef f(n): return -n", "")
        self.shows("with multiprocessing.get_context('fork').Pool(1) as p: r = p.map(f, [1])\nr", "[-1]\n")
        self.assertFalse((self.folder / "out").exists())

    def test_tracebacks_show_only_cells(self) -> None:
        self.shows("def f():\n    return 1 / 0", "")
        for code in ["f()", "import asyncio\nawait asyncio.sleep(0)\nf()"]:
            stderr = self.fails(code, r"(?s)f\(\).*return 1 / 0.*ZeroDivisionError")
            self.assertEqual(re.findall(r'File "(?!<cell)', stderr), [])
        self.assertNotIn("pitchin", self.fails("print(1)\nx = (", r"(?s)line 2.*x = \(.*SyntaxError"))

    def test_an_interrupt_keeps_the_state(self) -> None:
        self.shows("import asyncio, subprocess, sys, time; x = 1", "")
        for wait in ["while True: pass", "time.sleep(999)", "await asyncio.sleep(999)"]:
            status, _, stderr = self.interrupt(f"print('begun')\n{wait}")
            self.assertEqual(status, 1)
            self.assertRegex(stderr, "KeyboardInterrupt")
            self.assertNotIn("pitchin", stderr)
        child = "subprocess.run([sys.executable, '-c', 'print(\"begun\", flush=True)\\nwhile 1: pass'])"
        self.assertEqual(self.interrupt(child, signal.SIGINT)[0], 1)
        abandoned = self.begin("print('begun'); time.sleep(999)")
        abandoned.kill()
        self.shows("x", "1\n")
        self.finish(abandoned)

    def test_a_lost_kernel_is_reported_and_replaced(self) -> None:
        self.fails("import os; x = 1; os._exit(0)", "variables are gone")
        self.check_afresh("'x' not in dir()", "True\n")
        self.patience = "1"
        # A standby would keep the patience that it started with.
        self.fails("1 / 0", "ZeroDivisionError")
        deaf = "import signal, time; x = 1; signal.signal(2, signal.SIG_IGN); print('begun'); time.sleep(999)"
        self.assertRegex(self.interrupt(deaf)[2], "ignored the interrupt.*variables are gone")
        self.check_afresh("'x' not in dir()", "True\n")

    def test_cells_take_turns(self) -> None:
        code = "import time\nn = globals().get('n', 0)\nm = n; time.sleep(0.02); n = m + 1; n"
        results = [self.finish(client) for client in [self.start(code) for _ in range(3)]]
        self.assertEqual(sorted(results), [(0, f"{n}\n", "") for n in (1, 2, 3)])

    def test_a_script_runs_as_it_would_alone_and_a_single_cell_shows_its_value(self) -> None:
        code = "import sys\nprint(__name__, __file__, sys.argv, sys.path[0], sorted(globals()))\n7\n"
        for source in [code, code + "def f(): 1 / 0\nf()", "x = (", "raise SystemExit(3)"]:
            result = self.program("a.py", source, "script")
            alone = subprocess.run([sys.executable, "a.py", "-a"], capture_output=True, text=True, cwd=self.folder)
            self.assertEqual(result, (alone.returncode, alone.stdout, alone.stderr))
        self.assertEqual(self.program("a.py", "import asyncio\nawait asyncio.sleep(0, 7)", "cell"), (0, "7\n", ""))


class Standby(Python):
    """The same, with each cell that can be handed to a standby, as `cell.sh` does."""

    def setUp(self) -> None:
        super().setUp()
        self.standby = self.folder / "standby"
        self.expects_standby = False
        self.dead_round = ""

    def next_round(self) -> str:
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            with contextlib.suppress(FileNotFoundError):
                if (name := (self.standby / "round").read_text()) != self.dead_round:
                    return name
            time.sleep(0.001)
        self.fail("no standby has come")

    def stop_kernel(self) -> None:
        # A cell that fails ends the standby too.
        if self.has_kernel:
            self.cell("import os; os.killpg(0, 9)")

    def wrap(self, client: list[str]) -> list[str]:
        if self.expects_standby:
            self.next_round()
        self.expects_standby = False
        script = (SOURCES / "standby.sh").read_text() + ': >.start; ask_standby standby .start || exec "$@"; exit $code'
        return ["sh", "-c", script, "sh", *client, str(self.standby)]

    def finish(self, client: "subprocess.Popen[str]") -> Result:
        result = super().finish(client)
        self.expects_standby = result[0] == 0
        return result

    def test_a_second_cell_starts_no_client_and_writes_later_than_its_start(self) -> None:
        self.shows("import os", "")
        wrap = self.wrap
        self.wrap = lambda client: wrap(["false"])  # type: ignore[method-assign]
        for _ in range(5):
            self.shows("open('a', 'w').close(); os.stat('a').st_mtime_ns > os.stat('.start').st_mtime_ns", "True\n")
        del self.wrap

    def test_a_killed_standby_is_replaced(self) -> None:
        self.shows("x = 1", "")
        self.dead_round, self.expects_standby = self.next_round(), False
        os.kill(int(self.dead_round.split("-")[0]), signal.SIGKILL)
        self.shows("x", "1\n")
        self.shows("x", "1\n")


class Node(Notebook):
    language = "node"
    own_pid = "process.pid"

    def test_state_values_and_streams(self) -> None:
        self.shows("const x = 'é'; let y = 1; class A {}", "")
        self.shows("const x = await Promise.resolve('è'); class A {}\nx + y", "'è1'\n")
        self.shows("y = 2n", "")
        self.shows("Promise.resolve({ y })", "{ y: 2n }\n")
        self.shows("const fs = require('fs'); fs.writeFileSync('m.mjs', 'export default 1; export const b = 2')", "")
        self.shows("(await import('./m.mjs')).b", "2\n")
        self.shows("import a, {\n b as c } from './m.mjs'\nimport * as m from './m.mjs';a + c + m.b", "5\n")
        self.shows("console.log(1); require('child_process').execSync('echo 2', { stdio: 'inherit' }); 3", "1\n2\n3\n")
        self.shows("fs.readFileSync(0, 'utf8')", "'typed'\n", stdin="typed")
        self.shows("for await (const piece of process.stdin) console.log(`${piece}`)", "again\n", stdin="again")
        self.shows("fs.readFileSync(0, 'utf8')", "''\n")
        self.shows("process.stdout.write('x'.repeat(300_000))", "x" * 300_000)
        self.shows("console.log(y); process.exit(); console.log('not reached')", "2n\n")
        self.assertEqual(self.cell("console.error('e'); process.exit(4)"), (1, "", "e\n"))

    def test_stack_traces_show_only_cells(self) -> None:
        self.shows("function f() {\n  throw new Error('no');\n}", "")
        for code in ["f()", "await 1;\nf()", "await new Promise(() => setTimeout(f))", "(async () => f())()"]:
            stderr = self.fails(code, r"(?s)Error: no.*<cell-1>:2.*throw new Error")
            self.assertEqual(re.findall(r" at (?!.*<cell-).*", stderr), [])
        self.assertNotIn("pitchin", self.fails("await 1\nx = = 2", r"(?s):2\nx = = 2.*SyntaxError"))
        self.fails("throw 5", "Uncaught 5")

    def test_an_interrupt_keeps_the_state(self) -> None:
        self.shows("const begin = () => console.log('begun')", "")
        self.shows("let n = 0; const pause = () => new Promise((done) => setTimeout(done, 1))", "")
        for wait in [
            "begin(); for (;;);",
            "await pause(); begin(); for (;;);",
            "await new Promise(() => setTimeout(() => { begin(); for (;;); }))",
            "await new Promise(begin)",
            "begin(); for (;;) { await pause(); n++ }",
        ]:
            self.assertEqual(self.interrupt(wait), (1, "", "Interrupted\n"))
        self.shows("const spin = `console.log('begun'); for (;;);`", "")
        child = "child_process.execFileSync(process.execPath, ['-e', spin], { stdio: 'inherit' })"
        self.assertEqual(self.interrupt(child, signal.SIGINT)[0], 1)
        self.assertEqual(self.interrupt("begin(); for (;;);", signal.SIGKILL)[2], "Interrupted\n")
        self.shows("v8.setFlagsFromString('--expose-gc'); const gc = vm.runInNewContext('gc'); gc()", "")
        collected = "setTimeout(() => { gc(); setTimeout(begin) }); await new Promise(() => {})"
        self.assertEqual(self.interrupt(collected), (1, "", "Interrupted\n"))
        self.shows("const before = n; await pause(); await pause(); n - before", "0\n")

    def test_a_lost_kernel_is_reported_and_replaced(self) -> None:
        self.patience = "1000"
        self.fails("const x = 1; process.kill(process.pid, 'SIGKILL')", "variables are gone")
        self.check_afresh("typeof x == 'undefined'", "true\n")
        deaf = "const x = 1; child_process.execSync('trap \"\" INT; echo begun; sleep 999', {stdio: 'inherit'})"
        self.assertRegex(self.interrupt(deaf)[2], "ignored the interrupt.*variables are gone")
        self.check_afresh("typeof x == 'undefined'", "true\n")

    def test_cells_take_turns(self) -> None:
        code = "var n, m = n ?? 0; await new Promise((done) => setTimeout(done, 20)); n = m + 1; n"
        results = [self.finish(client) for client in [self.start(code) for _ in range(3)]]
        self.assertEqual(sorted(results), [(0, f"{n}\n", "") for n in (1, 2, 3)])

    def test_a_single_cell_is_the_main_module_and_shows_its_value(self) -> None:
        for code, stdout in [
            ("'use strict'\nconst a = require.main === module\n;[a, process.argv[2]] // end", "[ true, '-a' ]\n"),
            ("import { EOL } from 'os'\nawait EOL + typeof require", "'\\nundefined'\n"),
            ("setTimeout(() => console.log('late'))", "late\n"),
            ("async function main() { return 7 }\nmain();", "7\n"),
            ("if (true) { 1 }", ""),
        ]:
            status, printed, stderr = self.program("a.js", code)
            self.assertEqual((status, printed), (0, stdout), stderr)
        status, _, stderr = self.program("a.js", "const a = null;\na.b")
        self.assertEqual(status, 1)
        self.assertRegex(stderr, r"a\.js:2\na\.b\n")
        self.assertNotIn("pitchin:", stderr)


if __name__ == "__main__":
    unittest.main()
