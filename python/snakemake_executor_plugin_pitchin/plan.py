"""Prepares all that is needed to submit one job of Snakemake's, which may be a group."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from snakemake.io import is_flagged

from pitchin.environment import Environment
from pitchin.options import JobOptions

from . import resources, software, steps, variables
from .inputs import Inputs
from .paths import CONTROL, MIRROR, absolute, is_file
from .project import Project
from .settings import ExecutorSettings
from .steps import Step

_MOST_NAMED_FILES = 5000


@dataclass(frozen=True)
class Plan:
    job: Any
    steps: Sequence[Step]
    folder: Path
    """This job's own folder, where its results arrive in `out`."""
    returned: Sequence[Any]
    """Its outputs and logs, in the order of their numbers in job.sh."""
    image: str
    environment: Environment | None
    files: Sequence[tuple[str, str]]
    options: JobOptions

    @property
    def command(self) -> list[str]:
        # The name is only for `pitchin jobs` to show.
        return ["sh", f"{CONTROL}/job.sh", self.job.name]


class Planner:
    def __init__(self, workflow: Any, settings: ExecutorSettings, capacity: resources.Capacity, folder: Path) -> None:
        self.project = Project(workflow)
        self._workflow = workflow
        self._settings = settings
        self._capacity = capacity
        self._software = software.Software(settings.image, folder)

    def plan(self, job: Any, folder: Path) -> Plan:
        control = folder / "control"
        control.mkdir()
        ordered = resources.stages(job, self._capacity)
        stages = [[steps.record(member, control) for member in stage] for stage in ordered]
        every_step = [step for stage in stages for step in stage]

        image = software.container(every_step)
        environment = None
        if image is None and self._software.needs_environment(every_step):
            environment = self._software.environment
        inputs = Inputs(self.project, every_step, in_container=image is not None)
        outputs, logs, unneeded = self._results(job, every_step)

        shutil.copyfile(Path(__file__).with_name("job.sh"), control / "job.sh")
        _write(control / "plan.sh", _lines(self._script(stages, outputs, logs)))
        _write(control / "discarded", _in_mirror([*inputs.declared, *unneeded]))
        _write(control / "mentioned", _in_mirror(inputs.mentioned))
        libraries = (
            {name: path for name, path in environment.sources.items() if name != "pitchin"} if environment else {}
        )
        for step in every_step:
            search = [f"{CONTROL}/runtime.zip"] * step.needs_snakemake + [f"{CONTROL}/lib"] * bool(libraries)
            export = [f"export PYTHONPATH={':'.join(search)}${{PYTHONPATH:+:$PYTHONPATH}}"] if search else []
            for repeat, command in enumerate(step.commands):
                _write(control / f"{step.job.jobid}.{repeat}.sh", _lines([*export, command]))

        needs_snakemake = any(step.needs_snakemake for step in every_step)
        files = [(str(control), CONTROL), *_mirror(inputs, folder / "mirror")]
        files += [(str(path), f"{CONTROL}/lib/{name}") for name, path in libraries.items()]
        if needs_snakemake:
            files.append((str(self._software.runtime), f"{CONTROL}/runtime.zip"))
        options = self._options() | resources.limits(ordered, self._capacity, python=needs_snakemake)
        if environment:
            options.update({"setup": environment.setup, "setup_files": environment.setup_files})
        return Plan(
            job=job,
            steps=every_step,
            folder=folder,
            returned=[*outputs, *logs],
            image=image or (environment.image if environment else "host"),
            environment=environment,
            files=[(source, place.removeprefix("/work/")) for source, place in files],
            options=options,
        )

    def _options(self) -> JobOptions:
        settings = self._settings
        return JobOptions(
            env=variables.of(self._workflow),
            # Only the sandbox's root can make the links that give files their absolute paths.
            user="0",
            network=not (settings.no_network or settings.community),
            # A stated "auto" would also let a job with a secret leave.
            placement=None if settings.community else "mine",
            # A local rule has no time limit, but a member's price depends on the timeout.
            timeout=None if settings.community else resources.LONGEST_SECONDS,
            on=settings.on,
            keep=True,
            tag="snakemake",
        )

    def _results(self, job: Any, every_step: Sequence[Step]) -> tuple[list[Any], list[Any], list[str]]:
        """The outputs and the logs that come back, and the paths of the outputs that do not."""
        outputs = [file for step in every_step for file in step.job.output if not file.startswith("/dev/")]
        logs = [file for step in every_step for file in step.job.log if is_file(file)]
        unneeded = {file for file in outputs if is_flagged(file, "pipe") or is_flagged(file, "service")}
        if job.is_group():
            unneeded.update(file for file in outputs if is_flagged(file, "nodelocal"))
            if not self._workflow.storage_settings.notemp:
                unneeded.update(self._workflow.dag.get_unneeded_temp_files(job))
        # A folder comes before what is in it.
        needed = sorted((file for file in outputs if is_file(file) and file not in unneeded), key=absolute)
        return needed, logs, [absolute(file) for file in unneeded]

    def _script(self, stages: Sequence[Sequence[Step]], outputs: Sequence[str], logs: Sequence[str]) -> Iterator[str]:
        if self._workflow.execution_settings.keep_incomplete:
            yield "keep_incomplete=1"
        if all(step.job.is_shadow for stage in stages for step in stage):
            yield "shadow=1"
        if folders := variables.added_to_path():
            yield f"PATH={shlex.quote(':'.join(folders))}:$PATH"
        yield from _function("prepare", [["enter", self.project.workdir]])
        yield from _function("run_stages", (command for stage in stages for command in _stage(stage)))
        yield from _function("return_outputs", (["return_file", *pair] for pair in enumerate(outputs)))
        yield from _function("return_logs", (["return_file", *pair] for pair in enumerate(logs, len(outputs))))


def _stage(stage: Sequence[Step]) -> Iterator[list[object]]:
    outputs = [file for step in stage for file in step.job.output]
    yield from (["mkfifo", "--", file] for file in outputs if is_flagged(file, "pipe"))
    for step in sorted(stage, key=lambda step: not step.job.is_service):
        job = step.job
        yield from (["await_file", file] for file in job.input if file in outputs)
        yield ["serve" if job.is_service else "start", job.jobid, step.shell, job.threads, len(step.commands)]
    yield ["await_stage"]
    for file in (file for step in stage for file in step.job.touch_output):
        yield ["mkdir", "-p", "--", file] if file.is_directory else ["touch", "--", file]


def _mirror(inputs: Inputs, tree: Path) -> list[tuple[str, str]]:
    """Makes `tree`, which holds the job's folders. A request can name only so many files, so the rest are copied in."""
    files = sorted(inputs.entries().items())
    if len(files) > _MOST_NAMED_FILES:
        files.sort(key=lambda file: (os.path.isdir(file[1]), os.path.getsize(file[1])), reverse=True)
    named, copied = files[:_MOST_NAMED_FILES], files[_MOST_NAMED_FILES:]
    for folder in {"/", *inputs.other_folders(), *(os.path.dirname(path) for path, _ in copied)}:
        os.makedirs(f"{tree}{folder}", exist_ok=True)
    for path, source in copied:
        (shutil.copytree if os.path.isdir(source) else shutil.copy2)(source, f"{tree}{path}")
    return [(str(tree), MIRROR), *((source, MIRROR + path) for path, source in named)]


def _function(name: str, commands: Iterable[Sequence[object]]) -> list[str]:
    return [f"{name}() {{", *(shlex.join(map(str, command)) for command in commands), ":", "}"]


def _lines(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _in_mirror(paths: Iterable[str]) -> str:
    return "".join(f"{MIRROR}{path}\0" for path in paths)


def _write(path: Path, text: str) -> None:
    path.write_bytes(os.fsencode(text))
