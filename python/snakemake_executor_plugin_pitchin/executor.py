"""The class that Snakemake calls.

Every `snakemake` command imports this module, whatever its executor and version. So the rest of the
plugin, which depends on Snakemake's internals, is imported only once the plugin is chosen.
"""

from __future__ import annotations

import os
from importlib.metadata import version
from typing import Any

from packaging.version import Version
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import AbstractExecutor, SubmittedJobInfo
from snakemake_interface_executor_plugins.settings import SharedFSUsage

from .settings import ExecutorSettings

_OLDEST_SNAKEMAKE = Version("9.27")
INHERITED_VARIABLES = dict(os.environ)
"""The environment before any Snakefile has changed it, since Snakemake imports its plugins first."""


def refusal(message: str, hint: str | None) -> WorkflowError:
    """An error that ends the workflow, and that Snakemake prints without a traceback."""
    return WorkflowError(f"{message}\nhint: {hint}" if hint else message)


class Executor(AbstractExecutor):  # type: ignore[misc]
    workflow: Any

    def __init__(self, workflow: Any, logger: Any) -> None:
        super().__init__(workflow, logger)
        _check_support(workflow)

        from .dispatcher import Dispatcher

        # A job's files are in their places here before it is reported as done, as on a shared file system.
        # Saying so makes Snakemake check, touch and protect them, and fetch and store files in storage.
        workflow.storage_settings.shared_fs_usage = frozenset(
            {SharedFSUsage.INPUT_OUTPUT, SharedFSUsage.STORAGE_LOCAL_COPIES}
        )
        settings = workflow.executor_settings or ExecutorSettings()
        self._dispatcher = Dispatcher(workflow, settings, self._report) if len(workflow.dag) else None

    def run_jobs(self, jobs: list[Any]) -> None:
        assert self._dispatcher
        self._dispatcher.refresh()
        super().run_jobs(jobs)

    def run_job(self, job: Any) -> None:
        assert self._dispatcher
        self._dispatcher.start(job)

    def shutdown(self) -> None:
        if self._dispatcher:
            self._dispatcher.close()

    def cancel(self) -> None:
        self.shutdown()

    def handle_job_success(self, job: Any) -> None:
        pass

    def handle_job_error(self, job: Any) -> None:
        pass

    def _report(self, job: Any, failure: str | None) -> None:
        if failure is None:
            self.report_job_success(SubmittedJobInfo(job))
            return
        # Snakemake leaves out the message of a group's error.
        self.logger.error(failure)
        self.report_job_error(SubmittedJobInfo(job))


def _check_support(workflow: Any) -> None:
    if os.name != "posix":
        raise refusal("the pitchin executor does not run on Windows", "start Snakemake in WSL")
    if (installed := Version(version("snakemake"))) < _OLDEST_SNAKEMAKE:
        raise refusal(
            f"the pitchin executor needs Snakemake {_OLDEST_SNAKEMAKE} or later, and this is {installed}",
            "run `pip install --upgrade snakemake`",
        )
    if workflow.remote_execution_settings.immediate_submit:
        raise refusal(
            "--immediate-submit cannot work with pitchin, since a job's inputs must exist when it is submitted",
            "leave it out",
        )
