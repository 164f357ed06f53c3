import pytest
from retries import retried


def case_that_fails(times):
    failures = [AssertionError("too slow")] * times

    def case():
        if failures:
            raise failures.pop()
        return "passed"

    return retried(case)


def test_a_timed_case_gets_three_tries_and_no_more():
    assert case_that_fails(2)() == "passed"
    with pytest.raises(AssertionError, match="too slow"):
        case_that_fails(3)()
