"""Three stages, with a large intermediate and a fan-out. It kills a worker, so it runs last."""

from harness import CLOSED, LOCAL, REMOTE, WAIT_AT_GATE, Workflow, finish, open_gate, running, snapshot

MIB = 1 << 20
FILES = {
    "Snakefile": f"""
        envvars: "GATE"

        rule report:
            input: expand("sums/{{part}}.txt", part=["a", "b", "c"])
            output: "report.txt"
            shell: "cat {{input}} >{{output}}"

        rule generate:
            input: "seed.txt"
            output: "large.bin"
            shell: "/usr/bin/python3 generate.py <{{input}} >{{output}}"

        rule digest:
            input: "large.bin", "parts/{{part}}.txt"
            output: "sums/{{part}}.txt"
            shell: '{WAIT_AT_GATE}; cat {{input}} | cksum >{{output}}'
    """,
    "generate.py": "import random, sys\nsys.stdout.buffer.write(random.Random(input()).randbytes(200 << 20))\n",
    "seed.txt": "seed",
    **{f"parts/{part}.txt": part for part in "abc"},
}


def test_pipeline(tmp_path, kill_worker):
    local, remote = Workflow(tmp_path / "local", FILES), Workflow(tmp_path / "remote", FILES)

    def change(files):
        local.write(files)
        remote.write(files)
        local.run(how=LOCAL)

    local.run(how=LOCAL)
    # With one job at a time, the intermediate's maker is always free.
    first = remote.run(how=("--executor", "pitchin", "--jobs", "1"))
    assert snapshot(remote.folder) == snapshot(local.folder)
    assert (remote / "large.bin").stat().st_size == 200 * MIB
    maker = first.job("generate").ran_on
    digests = [job for job in first.jobs if job.command[-1] == "digest"]
    assert [(job.ran_on, job.bytes_sent < MIB) for job in digests] == [(maker, True)] * 3

    assert remote.run().rules == []

    change({"parts/b.txt": "changed"})
    snakemake = remote.start(*REMOTE, GATE=CLOSED)
    victim = running("digest").ran_on
    kill_worker(victim)
    open_gate(running("digest", not_on=victim))
    second = finish(snakemake)
    assert second.rules == ["digest", "report"]
    assert second.job("digest").attempts == 2
    assert second.job("digest").bytes_sent > 199 * MIB
    assert snapshot(remote.folder) == snapshot(local.folder)
