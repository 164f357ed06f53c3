import pytest

from pitchin import Computer
from pitchin.executor.shares import Needs, divide, objection

GIB = 1 << 30


def computer(name, cpus, free_cpus=None, relation="own", role="full", online=True, problem=None, **raw):
    free_cpus = cpus if free_cpus is None else free_cpus
    memory = int(cpus * GIB)
    resources = cpus, free_cpus, memory, memory, 0, 0
    return Computer(name, relation, role, online, *resources, "linux/amd64", problem, name, raw)


def shares(computers, most=None, held=None, lent=None, **needs):
    divided = divide(computers, Needs(**needs), most, held or {}, lent or {})
    return {share.computer: (share.interpreters, share.cpus, share.memory) for share in divided}


@pytest.mark.parametrize(
    "fields",
    [{"relation": "community"}, {"role": "worker"}, {"online": False}, {"problem": "it has no sandbox"}, {"cpus": 0}],
)
def test_only_trusted_working_computers_are_used(fields):
    assert objection(computer("desk", 4), Needs()) is None
    assert objection(computer("desk", **{"cpus": 4, **fields}), Needs())


def test_each_free_core_gets_an_interpreter_with_its_part_of_the_memory():
    computers = [computer("desk", 8, 2.5), computer("tower", 4), computer("busy", 4, 0)]
    assert shares(computers) == {"desk": (2, 2, 2 * GIB), "tower": (4, 4, 4 * GIB)}


def test_max_workers_is_spread_and_caps_no_memory():
    assert shares([computer("desk", 4), computer("tower", 8)], most=3) == {"tower": (2, 2, None), "desk": (1, 1, None)}


def test_stated_needs_set_the_number_of_interpreters():
    assert shares([computer("desk", 8)], cpus=3) == {"desk": (2, 6, 6 * GIB)}
    assert shares([computer("desk", 1)], cpus=0.1) == {"desk": (10, 1, GIB)}
    assert shares([computer("desk", 8)], memory=3 * GIB) == {"desk": (2, 2, 6 * GIB)}


def test_one_interpreter_starts_if_no_core_is_free():
    computers = [computer("desk", 2, 0), computer("tower", 4, 0)]
    assert shares(computers) == {"tower": (1, 1, None)}
    assert shares(computers, held={"tower": 1}) == {}


def test_freed_cores_are_added_but_a_stale_status_adds_none():
    assert shares([computer("desk", 4, 3)], held={"desk": 1}) == {"desk": (3, 3, 3 * GIB)}
    assert shares([computer("desk", 4, 4)], held={"desk": 4}) == {}


def test_executors_of_one_process_share_their_cores():
    assert shares([computer("desk", 4, 0)], lent={"desk": 4}) == {"desk": (4, 4, 4 * GIB)}
