"""The plugin's options. Snakemake reads the fields' types, so they must not be strings or use `|`."""

from dataclasses import dataclass, field
from typing import Optional

from snakemake_interface_executor_plugins.settings import ExecutorSettingsBase


@dataclass
class ExecutorSettings(ExecutorSettingsBase):  # type: ignore[misc]
    image: Optional[str] = field(  # noqa: UP045
        default=None,
        metadata={
            "help": "The image for every rule that has no container, or `host` for the worker's own programs. By "
            "default, rules that use this Python environment get a copy of it, and the others get `host`."
        },
    )
    on: Optional[str] = field(  # noqa: UP045
        default=None,
        metadata={"help": "Run every job on the computer with this name."},
    )
    no_network: bool = field(
        default=False,
        metadata={"help": "Run jobs without the worker's network."},
    )
    community: bool = field(
        default=False,
        metadata={"help": "Let jobs run on the computers of community members too. Implies --pitchin-no-network."},
    )
