"""Says why a job failed, in Snakemake's terms."""

from __future__ import annotations

import pitchin

from .plan import Plan

_NOT_FOUND = 127
_RESOURCES = {"out_of_memory": "mem_mb", "disk_limit": "disk_mb", "timeout": "runtime"}


def describe(plan: Plan, ended: pitchin.Job) -> str:
    place = f" on {ended.ran_on}" if ended.ran_on else ""
    heading = f"{_failed_rule(plan)} failed{place} (pitchin job {ended.job_id})"
    if ended.error is None:
        return f"{heading}: it was cancelled"
    error = plan.environment.explain(ended.error) if plan.environment else ended.error
    hint = _hint(plan, ended, error)
    return f"{heading}: {error.message}" + (f"\nhint: {hint}" if hint else "")


def _failed_rule(plan: Plan) -> str:
    note = plan.folder / "out" / "failed"
    number = note.read_text(errors="replace").partition(" ")[0] if note.is_file() else None
    name = next((step.job.name for step in plan.steps if str(step.job.jobid) == number), plan.job.name)
    return f"Rule {name}"


def _hint(plan: Plan, ended: pitchin.Job, error: pitchin.Error) -> str | None:
    other_image = "give the rule a `container` that has it, or choose an image with --pitchin-image"
    if error.code in _RESOURCES:
        return f"raise `{_RESOURCES[error.code]}` in the rule's resources, or leave it out"
    if isinstance(error, pitchin.EnvironmentMismatch):
        return "uninstall the package here, or name an image that has your packages with --pitchin-image"
    if error.code == "image" and plan.environment:
        return "name another image with --pitchin-image; `host` uses the worker's own programs"
    if error.code == "exit" and ended.exit_code == _NOT_FOUND:
        return f"the image {plan.image} may lack a program; {other_image}"
    if error.code == "exit" and "ModuleNotFoundError" in ended.stderr:
        return f"the image {plan.image} lacks a Python package; {other_image}"
    if error.code == "exit":
        return "if the rule missed a file, list that under `input`" if "No such file" in ended.stderr else None
    return error.hint
