"""Turns one job of a rule into shell commands.

Snakemake compiles each rule into a function whose body is one call, of `shell`, `script` or `wrapper`.
That function runs here, with the call replaced by one that records the command. So the command is
exactly that of a local run, and the worker never parses the Snakefile.
"""

from __future__ import annotations

import inspect
import os
import re
import shlex
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path
from types import FunctionType
from typing import Any

import snakemake.script
import snakemake.wrapper
from snakemake.common import RULEFUNC_CONTEXT_MARKER
from snakemake.iocontainers import ResourceList
from snakemake.shell import shell
from snakemake.utils import format as format_command

from pitchin.environment import Environment

from . import calls
from .paths import CONTROL, absolute


@dataclass
class Step:
    job: Any
    shell: str
    commands: list[str] = field(default_factory=list)
    """One command, or one for each repeat of a benchmark."""
    script: str | None = None
    """The path of its script, if that is on this computer."""
    code: str = ""
    """The text of its script, or the strings that its `run` block uses."""
    needs_snakemake: bool = False
    """Whether it is Python code that is given Snakemake's objects."""
    names_interpreter: bool = False
    """Whether its command has `sys.executable`."""
    calls_shell: bool = True


def record(job: Any, control: Path) -> Step:
    """The step for `job`. The files that its commands need are written to `control`."""
    executable = job.resources.get("shell_exec") or shell.get_executable() or "sh"
    step = Step(job, os.path.basename(executable))
    prefix, suffix = shell._get_process_prefix(executable), shell._process_suffix
    for repeat in range(job.benchmark_repeats or 1):
        arguments = _arguments(job, repeat if job.benchmark else None)
        name = f"{job.jobid}.{repeat}"
        if job.is_shell:
            command = _shell_command(step, arguments)
        elif job.is_script or job.is_wrapper:
            command = _script_command(step, arguments, control, name)
        else:
            command = _call_command(step, arguments, control, name)
        step.commands.append(f"{prefix} {command} {suffix}".strip())
    return step


def _arguments(job: Any, repeat: int | None) -> dict[str, Any]:
    """What Snakemake's local executor would pass to the rule's function."""
    workflow = job.dag.workflow
    parameters = inspect.signature(job.rule.run_func).parameters
    return {
        **dict.fromkeys(parameters.keys() - {RULEFUNC_CONTEXT_MARKER}),
        "input": job.input._plainstrings(),
        "output": job.output._plainstrings(),
        "log": job.log._plainstrings(),
        "params": job.params,
        "wildcards": job.wildcards,
        "threads": job.threads,
        "resources": ResourceList(fromdict={**dict(job.resources.items()), "tmpdir": "/tmp"}),
        "rule": job.rule.name,
        "jobid": job.jobid,
        "is_shell": job.is_shell,
        "bench_iteration": repeat,
        "singularity_args": "",
        "use_singularity": False,
        "cleanup_scripts": True,
        "basedir": job.rule.basedir,
        "sourcecache_path": workflow.sourcecache.cache_path,
        "runtime_sourcecache_path": workflow.sourcecache.runtime_cache_path,
        "runtime_paths": [],
    }


def _rebind(function: Any, **names: Any) -> FunctionType:
    """A copy of `function` that sees other values for some globals. Local rules in other threads are unaffected."""
    return FunctionType(function.__code__, {**function.__globals__, **names}, None, function.__defaults__)


def _shell_command(step: Step, arguments: dict[str, Any]) -> str:
    commands: list[str] = []

    def recorder(command: str, **variables: Any) -> None:
        commands.append(format_command(command, stepout=2, **variables))

    _rebind(step.job.rule.run_func, shell=recorder)(**arguments)
    interpreter = re.compile(rf"(?<![\w./-]){re.escape(sys.executable)}(?![\w./-])")
    command, count = interpreter.subn(Environment.python, commands[0])
    step.names_interpreter = count > 0
    return command


def _script_command(step: Step, arguments: dict[str, Any], control: Path, name: str) -> str:
    commands: list[str] = []

    def recorder(script: Any, command: str, *, fname: str, **variables: Any) -> None:
        filename = f"{name}.{script.path.get_filename()}"
        shutil.copyfile(fname, control / filename)
        step.code = script.source
        step.script = absolute(script.local_path) if script.is_local else None
        step.needs_snakemake = isinstance(script, snakemake.script.PythonScript)
        variables.update(fname=f"{CONTROL}/{filename}", py_exec=Environment.python)
        commands.append(format_command(command, **variables))

    languages = {
        language: type(language, (kind,), {"_execute_cmd": recorder})
        for language, kind in vars(snakemake.script).items()
        if isinstance(kind, type) and issubclass(kind, snakemake.script.ScriptBase)
    }
    script = _rebind(snakemake.script.script, **languages)
    wrapper = _rebind(snakemake.wrapper.wrapper, script=script)
    _rebind(step.job.rule.run_func, script=script, wrapper=wrapper)(**arguments)
    return commands[0]


def _call_command(step: Step, arguments: dict[str, Any], control: Path, name: str) -> str:
    call = calls.pack(step.job, arguments, step.shell)
    (control / f"{name}.call").write_bytes(call.pickled)
    shutil.copyfile(Path(__file__).with_name("run_rule.py"), control / "run_rule.py")
    step.code = "\n".join(map(repr, call.strings))
    step.needs_snakemake = True
    step.calls_shell = call.calls_shell
    if step.job.is_notebook:
        notebook = step.job._path_to_source_file(step.job.rule.notebook)
        step.script = absolute(notebook.get_path_or_uri(secret_free=True))
    version = "{}.{}".format(*sys.version_info)
    return shlex.join([Environment.python, f"{CONTROL}/run_rule.py", version, f"{CONTROL}/{name}.call"])
