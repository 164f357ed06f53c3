"""The workflow tests that Snakemake provides for executor plugins, with local files in place of an object store."""

import snakemake.common.tests

from snakemake_executor_plugin_pitchin import ExecutorSettings


class TestWorkflows(snakemake.common.tests.TestWorkflowsLocalStorageBase):
    __test__ = True

    def get_executor(self):
        return "pitchin"

    def get_executor_settings(self):
        return ExecutorSettings()

    def get_assume_shared_fs(self):
        return False
