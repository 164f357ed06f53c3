"""A workflow leaves the same files as a local run of it."""

import shutil
import subprocess

from harness import LOCAL, Workflow, snapshot

SHELL_RULES = r"""
    import csv, os

    # As if the rules had more inputs than a request can name.
    import snakemake_executor_plugin_pitchin.plan
    snakemake_executor_plugin_pitchin.plan._MOST_NAMED_FILES = 4

    configfile: "config.yaml"
    envvars: "GREETING"
    include: "rules/groups.smk"

    module other:
        snakefile: "module/Snakefile"
        config: {"word": "from the module"}
    use rule * from other as other_*

    os.environ["SET_BY_THE_SNAKEFILE"] = "set"
    os.environ["PATH"] = f"{workflow.basedir}/bin:{os.environ['PATH']}"
    OUTSIDE = os.path.abspath("../outside")
    with open("samples.tsv") as sheet:
        SAMPLES = {row["name"]: row["colour"] for row in csv.DictReader(sheet, delimiter="\t")}

    rule all:
        default_target: True
        input:
            expand("coloured/{name}.txt", name=SAMPLES), "listing.txt", "flags/done", "kept.txt",
            "../beside/up.txt", f"{OUTSIDE}/absolute.txt", "linked.txt", "gathered.txt", "odd name's $x.txt",
            "undeclared.txt", "unpacked.txt", "grouped.txt", "piped.txt", "served.txt", "module.txt",
            "shadowed.txt", "journal.txt",

    rule colour:
        input: "data/{name}.txt"
        output: "coloured/{name}.txt"
        log: "logs/{name}.log"
        params: colour=lambda wildcards: SAMPLES[wildcards.name]
        threads: 2
        shell: "echo $GREETING {params.colour} {config[word]} $OMP_NUM_THREADS | cat - {input} >{output} 2>{log}"

    rule tree:
        output: directory("tree"), temp("scratch.txt")
        shell:
            "mkdir -p tree/empty tree/deep; echo 'echo hi' >tree/deep/run; chmod +x tree/deep/run;"
            "ln -s deep/run tree/inner; ln -s ../data/a.txt tree/outer; echo scratch >{output[1]}"

    rule listing:
        input: "tree", "scratch.txt"
        output: "listing.txt", touch("flags/done"), protected("kept.txt")
        shell: "(ls tree; cat tree/outer; tree/inner) >{output[0]}; cp {input[1]} {output[2]}"

    rule elsewhere:
        input: "../outside/in.txt", f"{OUTSIDE}/in.txt"
        output: "../beside/up.txt", f"{OUTSIDE}/absolute.txt"
        shell: "(pwd; echo {input}; cat {input}) | tee {output}"

    rule link:
        input: "data/a.txt"
        output: "linked.txt", "linked-absolute.txt"
        shell: "ln -s {input} {output[0]}; ln -s $(realpath {input}) {output[1]}"

    checkpoint split:
        output: directory("pieces")
        shell: "mkdir {output}; for n in 1 2; do echo $n >{output}/$n.txt; done"

    rule double:
        input: "pieces/{n}.txt"
        output: "doubled/{n}.txt"
        shell: "cat {input} {input} >{output}"

    def doubled(wildcards):
        folder = checkpoints.split.get().output[0]
        return expand("doubled/{n}.txt", n=sorted(glob_wildcards(folder + "/{n}.txt").n))

    rule gather:
        input: doubled, "pieces"
        output: "gathered.txt"
        shell: "cat $(find {input} -name '*.txt' | sort) >{output}"

    rule odd:
        output: "odd name's $x.txt"
        shell: "odd {{odd}} $SET_BY_THE_SNAKEFILE >{output:q}"

    rule undeclared:
        input: "data/reference.fa"
        output: "undeclared.txt"
        params: index="index/genome"
        shell:
            "(sh scripts/tool.sh; cat $(ls {input})'.fai' data/?.txt; ls {params.index}.*; ls notes;"
            "cat track$(echo ed).csv) >{output}; echo more >>data/tally.log"

    rule side_effects:
        output: touch("unpack.done")
        shell: "mkdir -p unpacked; echo old >unpacked/old.txt; touch -t 200101010000 unpacked/old.txt"

    rule unpacked:
        input: "unpack.done"
        output: "unpacked.txt"
        shell: "cat unpacked/* >{output}"

    rule shadowed:
        output: "shadowed.txt"
        shadow: "minimal"
        shell: "echo litter >litter.txt; echo kept >{output}"

    rule journal:
        input: "data/a.txt"
        output: update("journal.txt")
        shell: "cat {input} >>{output}"
"""

GROUPS = """
    rule first:
        output: temp("first.{n}.txt"), touch("first.{n}.done")
        group: "chain"
        threads: 2
        shell: "echo {wildcards.n} >{output[0]}"

    rule second:
        input: expand("first.{n}.{suffix}", n=[1, 2], suffix=["txt", "done"])
        output: "grouped.txt"
        group: "chain"
        shell: "cat {input} >{output}"

    rule produce:
        output: pipe("stream")
        shell: "seq 100000 >{output}"

    rule consume:
        input: "stream"
        output: "piped.txt"
        shell: "wc -l <{input} >{output}"

    rule serve:
        output: service("service.txt")
        shell: "echo ready >service.new; mv service.new {output}; exec sleep 1000"

    rule ask:
        input: "service.txt"
        output: "served.txt"
        shell: "cat {input} >{output}"
"""

PYTHON_RULES = r"""
    from collections import namedtuple
    from pathlib import Path
    import helpers

    configfile: "config.yaml"
    shell.prefix("export PREFIXED=yes; ")

    NAMES = sorted(glob_wildcards("data/{name}.txt").name)
    SHEET = Path("samples.tsv").read_text().split()
    ONLY_IN_A_COMMAND = "found"
    Pair = namedtuple("Pair", "left right")

    class Speaker:
        def say(self):
            return helpers.shout(SHEET[-1])

    def describe():
        return Pair(NAMES, Speaker().say())

    rule all:
        input: "block.txt", "script.txt", "bash.txt", "command.txt", "wrapped.txt"

    rule block:
        input: first="data/a.txt"
        output: "block.txt"
        params: size=3
        run:
            import late
            facts = [describe(), config["word"], params.size, rules.script.output[0], workflow.basedir, late.VALUE]
            Path(output[0]).write_text(f"{facts} {expand('{n}', n=NAMES)} {open('tracked.csv').read()}")
            shell("echo {ONLY_IN_A_COMMAND} $PREFIXED {threads} | cat - {input.first} >>{output}")

    rule script:
        input: "data/b.txt"
        output: "script.txt"
        log: "logs/script.log"
        params: table={"k": [1, 2]}
        script: "scripts/script.py"

    rule bash:
        input: "data/b.txt"
        output: "bash.txt"
        script: "scripts/script.sh"

    rule command:
        output: "command.txt"
        shell: "python scripts/command.py >{output}"

    rule wrapped:
        input: "data/a.txt"
        output: "wrapped.txt"
        wrapper: "file:wrappers/copy"
"""

COMMON = {
    "config.yaml": "word: hello\ntable: tables/configured.txt\n",
    "samples.tsv": "name\tcolour\na\tred\nb\tblue\n",
    "data/a.txt": "A\n",
    "data/b.txt": "B\n",
    "tracked.csv": "tracked\n",
}


def run_both_ways(root, create, **variables):
    """Both runs are at the same path, so that absolute paths in the results are equal."""
    create().run(how=LOCAL, **variables)
    expected = snapshot(root)
    shutil.rmtree(root)
    workflow = create()
    run = workflow.run(**variables)
    assert snapshot(root) == expected
    assert "Nothing to be done" in workflow.run(**variables).text
    return workflow, run


def test_shell_rules(tmp_path):
    def create():
        workflow = Workflow(tmp_path / "root/project", COMMON)
        workflow.write(
            {
                "Snakefile": SHELL_RULES,
                "rules/groups.smk": GROUPS,
                "module/Snakefile": 'rule say:\n  output: "module.txt"\n  shell: "echo {config[word]} >{output}"\n',
                "scripts/tool.sh": '. "$(dirname "$0")/library.sh"\n',
                "scripts/library.sh": "echo library\n",
                "../outside/in.txt": "outside\n",
                "data/reference.fa": "ACGT\n",
                "data/reference.fa.fai": "index\n",
                "data/tally.log": "one\n",
                "bin/odd": '#!/bin/sh\necho "$@"\n',
                "index/genome.1": "",
                "notes/note.md": "",
                "journal.txt": "earlier\n",
                "tree/stale.txt": "left by an earlier run\n",
                "logs/a.log": "left by an earlier run\n",
            }
        )
        (workflow / "data/a.txt").touch()
        (workflow / "bin/odd").chmod(0o755)
        subprocess.run("git init -q && git add tracked.csv", shell=True, cwd=workflow.folder, check=True)
        return workflow

    _, run = run_both_ways(tmp_path / "root", create, GREETING="good day")
    assert {job.image for job in run.jobs} == {"host"}


def test_python_rules(tmp_path):
    files = {
        **COMMON,
        "Snakefile": PYTHON_RULES,
        "helpers.py": "def shout(word):\n    return word.upper()\n",
        "late.py": "VALUE = 7\n",
        "wrappers/copy/environment.yaml": "",
        "tables/configured.txt": "configured\n",
        "scripts/neighbour.py": "VALUE = 8\n",
        "scripts/beside.txt": "beside\n",
        "scripts/script.py": """
            from pathlib import Path
            import neighbour, yaml

            read = [snakemake.input[0], snakemake.config["table"], Path(__file__).parent / "beside.txt"]
            facts = [snakemake.params.table, neighbour.VALUE, *(Path(file).read_text() for file in read)]
            Path(snakemake.output[0]).write_text(yaml.dump(facts))
            Path(snakemake.log[0]).write_text(snakemake.rule)
        """,
        "scripts/script.sh": 'cat "${snakemake_input[0]}" >"${snakemake_output[0]}"\n',
        "scripts/command.py": "import neighbour, pytest\nprint(neighbour.VALUE, pytest.__version__)\n",
        "wrappers/copy/wrapper.py": """
            from snakemake.shell import shell
            shell("cp {snakemake.input} {snakemake.output}")
        """,
    }
    _, run = run_both_ways(tmp_path / "root", lambda: Workflow(tmp_path / "root", files))
    assert [job.command[-1] for job in run.jobs if job.image == "host"] == ["bash"]
