"""The exceptions of this package."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pitchin.records import Job, Result

_STDERR_LINES_SHOWN = 10


class Error(Exception):
    """A request was not carried out, or a job failed.

    `code` is for programs: `usage`, `not_found`, `conflict`, `image`, `node` and so on. `message`
    says what failed, and `hint` what to do about it.
    """

    def __init__(self, code: str, message: str, hint: str | None = None) -> None:
        super().__init__(code, message, hint)
        self.code = code
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message

    @staticmethod
    def from_json(error: Mapping[str, Any]) -> Error:
        return Error(error["code"], error["message"], error.get("hint"))


class EnvironmentMismatch(Error):
    """This interpreter's environment cannot be reproduced on a worker."""

    def __init__(self, message: str, hint: str) -> None:
        super().__init__("environment", message, hint)
        self.args = (message, hint)


class CommandFailed(Error):
    """A job or a command that was run with `check=True` did not succeed. `result` is its record."""

    def __init__(self, result: Job | Result) -> None:
        if result.error:
            code, message, hint = result.error.code, result.error.message, result.error.hint
        else:
            code, message, hint = "cancelled", "the command was cancelled", None
        last_lines = result.stderr.splitlines()[-_STDERR_LINES_SHOWN:]
        super().__init__(code, "\n".join([message, *last_lines]), hint)
        self.args = (result,)
        self.result = result
