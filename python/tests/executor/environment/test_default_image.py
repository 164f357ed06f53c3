"""This interpreter's environment, built on the workers from the mirror."""

import os
import re
from pathlib import Path

import joblib
import numpy
import pytest
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

import pitchin
import pitchin.joblib

GUIDE = Path("python.md").read_text().partition("## How calls are scheduled")[0]
EXAMPLES = re.findall(r"```python\n(.*?)```\n```text\n(.*?)```", GUIDE, re.DOTALL)


def test_a_grid_search_gives_the_same_scores_as_here():
    def scores():
        search = GridSearchCV(SVC(), {"C": [0.1, 10], "gamma": [1e-4, 1e-3]}, cv=3)
        results = search.fit(*load_digits(n_class=5, return_X_y=True)).cv_results_
        return [results[f"split{split}_test_score"].tolist() for split in range(3)]

    with joblib.parallel_config(backend="pitchin"):
        remote = scores()
    assert remote == scores()


def test_the_fits_run_in_workspaces_with_one_thread_each():
    def threads_in_a_workspace(*_):
        from threadpoolctl import threadpool_info

        return max(pool["num_threads"] for pool in threadpool_info()) if os.getcwd() == "/work" else 0

    search = GridSearchCV(SVC(), {"C": [1, 2]}, cv=2, scoring=threads_in_a_workspace, refit=False)
    with joblib.parallel_config(backend="pitchin"):
        search.fit(*load_digits(n_class=2, return_X_y=True))
    assert search.cv_results_["mean_test_score"].tolist() == [1, 1]


def test_each_item_may_write_to_its_own_copy_of_a_large_array():
    def add(array, n):
        array += n
        return array.max()

    zeros = numpy.zeros(1 << 20)
    with joblib.parallel_config(backend="pitchin"):
        assert joblib.Parallel()(joblib.delayed(add)(zeros, n) for n in range(12)) == list(range(12))


def test_another_python_version_is_one_error_before_any_call(caplog):
    with pytest.raises(pitchin.EnvironmentMismatch, match=r"host has Python 3\.\d+ on \w+, and this is Python 3\.12"):
        pitchin.Executor(image="host")
    assert not caplog.records


def test_every_example_of_the_guide_is_run():
    assert len(EXAMPLES) == GUIDE.count("```python") > 0


@pytest.mark.parametrize(("program", "expected"), EXAMPLES, ids=range(len(EXAMPLES)))
def test_the_guide(output_of, program, expected):
    assert output_of(program) == expected
