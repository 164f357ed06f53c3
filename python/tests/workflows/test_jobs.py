"""Limits, images, failures and cancelling."""

import csv
import signal

import pytest
from harness import CLOSED, REMOTE, WAIT_AT_GATE, Workflow, client, eventually, finish, running

WAITING = f"""
    envvars: "GATE"
    rule waiting:
        output: "waited.txt"
        shell: 'touch {{output}}; {WAIT_AT_GATE}'
"""


def test_resources_and_containers_become_the_jobs(tmp_path):
    snakefile = """
        rule all:
            input: "stated.txt", "unstated.txt", "boxed.txt", "timed.tsv"

        rule stated:
            output: "stated.txt"
            threads: 64
            resources: mem="300MB", disk_mb=20, runtime="2h"
            shell: "echo {threads} >{output}"

        rule unstated:
            output: "unstated.txt"
            shell: "touch {output}"

        rule boxed:
            input: "stated.txt"
            output: "boxed.txt"
            container: "docker://busybox"
            shell: "test ! -e /usr/bin/python3; cp $PWD/{input} {output}"

        rule timed:
            benchmark: repeat("timed.tsv", 2)
            log: "timed.log"
            shell: "sleep 0.1; echo {bench_iteration} >>{log}"
    """
    workflow = Workflow(tmp_path, {"Snakefile": snakefile})
    run = workflow.run()

    def limits(rule):
        stated = run.job(rule).raw["given"]["limits"]
        return [stated[name] for name in ("cpus", "memory_bytes", "disk_bytes", "timeout_ms")]

    assert limits("stated") == [2, 300_000_000, 20_000_000, 7_200_000]
    assert limits("unstated") == [1, None, None, 365 * 24 * 3_600_000]
    assert "busybox" in run.job("boxed").image
    assert (workflow / "boxed.txt").read_text() == "2\n"
    assert (workflow / "timed.log").read_text() == "0\n1\n"
    rows = list(csv.DictReader((workflow / "timed.tsv").read_text().splitlines(), delimiter="\t"))
    assert [float(row["s"]) >= 0.09 and float(row["max_rss"]) > 0 for row in rows] == [True, True]


def test_scripts_need_no_snakemake_in_the_image(tmp_path):
    snakefile = 'rule:\n  output: "prefix.txt"\n  script: "script.py"\n'
    script = "import sys\nopen(snakemake.output[0], 'w').write(sys.prefix)\n"
    workflow = Workflow(tmp_path, {"Snakefile": snakefile, "script.py": script})
    workflow.run("--pitchin-image", "host")
    assert (workflow / "prefix.txt").read_text() == "/usr"


def test_a_failed_job_returns_its_log_and_no_output(tmp_path):
    snakefile = """
        rule all:
            input: "exits.txt", "hungry.txt", "empty.txt", "reader.txt", "gpu.txt", "lost.txt", "retried.txt"

        rule exits:
            output: "exits.txt", touch("exits.done")
            log: "exits.log"
            shell: "echo half >{output[0]}; echo why >{log}; echo on stderr >&2; exit 3"

        rule hungry:
            output: "hungry.txt"
            log: "hungry.log"
            resources: mem_mb=40
            shell: "echo eating >{log}; touch {output}; head -c 200M /dev/zero | tail"

        rule empty:
            output: ensure("empty.txt", non_empty=True)
            shell: "touch {output}"

        rule writer:
            output: pipe("stream")
            shell: "echo never read >{output}"

        rule reader:
            input: "stream"
            output: "reader.txt"
            shell: "no-such-program"

        rule gpu:
            output: "gpu.txt"
            resources: gpu=1
            shell: "touch {output}"

        rule lost:
            output: "lost.txt"
            run: print(checkpoints.split)

        rule retried:
            output: "retried.txt"
            retries: 1
            resources: turn=lambda wildcards, attempt: attempt
            shell: "test {resources.turn} = 2; touch {output}"
    """
    workflow = Workflow(tmp_path, {"Snakefile": snakefile, "exits.txt": "left by an earlier run"})
    run = workflow.run("--keep-going", "--forceall", fails=True)

    assert sorted(path.name for path in tmp_path.glob("[a-z]*")) == ["exits.log", "hungry.log", "retried.txt"]
    assert (workflow / "exits.log").read_text() == "why\n"
    assert (workflow / "hungry.log").read_text() == "eating\n"
    assert run.job("exits").exit_code == 3
    assert run.job("gpu").error.code == "no_computer"
    for said in ("on stderr\n", "raise `mem_mb`", "Rule reader failed on", "may lack a program", "`checkpoints.split`"):
        assert said in run.text
    assert "run: print(checkpoints.split)" in run.job("lost").stderr


@pytest.mark.parametrize(
    ("rule", "arguments", "said"),
    [
        ('container: "tool.sif"\n  shell: "true"', [], "runs only docker:// images"),
        ('conda: "tools.yaml"\n  shell: "true"', ["--sdm", "conda"], "leave out `--sdm conda`"),
        ("run: print(LOCK)", [], "uses `LOCK`, which cannot be sent"),
        ('shell: "true"', ["--pitchin-on", "nobody"], "no computer named nobody"),
    ],
)
def test_what_cannot_work_is_one_error(tmp_path, rule, arguments, said):
    snakefile = f'import threading\nLOCK = threading.Lock()\nrule only:\n  output: "x"\n  {rule}\n'
    run = Workflow(tmp_path, {"Snakefile": snakefile}).run(*arguments, fails=True)
    assert run.text.count(said) == 1, run.text
    assert "Traceback" not in run.text
    assert not run.jobs


def test_an_interrupt_cancels_the_jobs(tmp_path):
    workflow = Workflow(tmp_path, {"Snakefile": WAITING})
    snakemake = workflow.start(*REMOTE, GATE=CLOSED)
    job = running("waiting")
    snakemake.send_signal(signal.SIGINT)
    finish(snakemake, fails=True)
    assert client.job(job).status == "cancelled"
    assert not (workflow / "waited.txt").exists()
    assert not list(tmp_path.glob(".snakemake/pitchin/run-*"))


def test_the_next_run_cancels_the_jobs_of_a_killed_one(tmp_path):
    workflow = Workflow(tmp_path, {"Snakefile": WAITING})
    snakemake = workflow.start(*REMOTE, GATE=CLOSED)
    job = running("waiting")
    eventually(lambda: [file for file in tmp_path.glob(".snakemake/pitchin/*/*/id") if file.read_text()])
    snakemake.kill()
    finish(snakemake, fails=True)
    workflow.run("--nolock")
    assert client.job(job).status == "cancelled"
    assert not list(tmp_path.glob(".snakemake/pitchin/run-*"))
