"""Further tries for the cases of CPython and joblib that assert how long something takes."""

import functools
import traceback

import pytest

FURTHER_TRIES = 2


def retried(case):
    """The further tries find the executor's interpreters warm."""

    @functools.wraps(case)
    def run(*args, **kwargs):
        for _ in range(FURTHER_TRIES):
            try:
                return case(*args, **kwargs)
            except (Exception, pytest.fail.Exception):
                traceback.print_exc()
        return case(*args, **kwargs)

    return run
