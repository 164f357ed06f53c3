"""A hook for schemathesis that moves each generated absolute path into the folder `scratch`."""

import os

import schemathesis

SCRATCH = os.path.abspath("scratch")
# The last two hold a task's inputs, which may be paths.
FIELDS = {
    "path",
    "out",
    "out_parent",
    "stdin_path",
    "folder",
    "local",
    "each",
    "items",
    "defaults",
}


def confined(value, is_path=False):
    if isinstance(value, dict):
        return {
            name: confined(it, is_path or name in FIELDS) for name, it in value.items()
        }
    if isinstance(value, list):
        return [confined(it, is_path) for it in value]
    if is_path and isinstance(value, str) and value.startswith("/"):
        return SCRATCH + value.replace("..", "__")
    return value


@schemathesis.hook
def before_call(context, case, kwargs):
    body = confined(case.body)
    if body != case.body:
        case.body = body
