from collections import namedtuple

from pitchin.executor.scheduler import MAX_AHEAD, MAX_AHEAD_BYTES, Scheduler

Call = namedtuple("Call", "number size")
HORIZON_SEC = 0.05


def scheduler_with(count, size=100, claim=lambda call: True, **slots):
    scheduler = Scheduler(claim)
    for worker, each in slots.items():
        scheduler.add_worker(worker, each, HORIZON_SEC)
    for number in range(count):
        scheduler.enqueue(Call(number, size))
    return scheduler


def assign(scheduler):
    return {worker: [call.number for call in calls] for worker, calls in scheduler.assign().items()}


def group_sizes(scheduler, duration_sec):
    """Runs all calls, with each group finished before the next is sent."""
    sizes = []
    while groups := assign(scheduler):
        sizes.append({worker: len(numbers) for worker, numbers in groups.items()})
        for worker, numbers in groups.items():
            for number in numbers:
                scheduler.finished(worker, number, duration_sec)
    assert scheduler.is_empty
    return sizes


def test_the_first_calls_go_one_to_each_core_in_proportion():
    assert assign(scheduler_with(100, small=1, big=3)) == {"small": [0], "big": [1, 2, 3]}
    assert assign(scheduler_with(2, desk=2, tower=2)) == {"desk": [0], "tower": [1]}


def test_groups_of_short_calls_grow_to_the_limit():
    sizes = [group["desk"] for group in group_sizes(scheduler_with(5000, desk=2), 1e-5)]
    assert sizes[:4] == [2, 10, 50, 250]
    assert max(sizes) == 2 + MAX_AHEAD
    assert len(sizes) < 12


def test_a_group_is_about_one_horizon_of_work():
    assert max(group["desk"] for group in group_sizes(scheduler_with(500, desk=2), 0.0099)) == 2 + 10


def test_groups_grow_again_after_a_slow_first_call():
    scheduler = scheduler_with(5000, desk=1)
    assign(scheduler)
    scheduler.finished("desk", 0, 2.0)
    assert len(group_sizes(scheduler, 1e-5)) < 20


def test_a_long_call_never_waits_behind_another():
    assert group_sizes(scheduler_with(6, desk=2), 1.0) == [{"desk": 2}] * 3


def test_the_last_calls_are_shared():
    last = group_sizes(scheduler_with(48, desk=2, tower=2), 1e-5)[-1]
    assert last == {"desk": 12, "tower": 12}


def test_large_calls_are_not_sent_ahead():
    assert group_sizes(scheduler_with(4, size=MAX_AHEAD_BYTES, desk=1), 1e-5) == [{"desk": 1}] * 4


def test_calls_that_are_given_back_go_first_and_to_a_free_core():
    scheduler = scheduler_with(10, desk=1)
    assert assign(scheduler) == {"desk": [0]}
    scheduler.finished("desk", 0, 1e-5)
    assert assign(scheduler) == {"desk": [1, 2, 3, 4, 5]}
    for number in (5, 4, 3, 2):
        scheduler.enqueue(scheduler.unfinished("desk", number))
    assert assign(scheduler) == {}
    scheduler.add_worker("tower", 1, HORIZON_SEC)
    assert assign(scheduler) == {"tower": [2]}


def test_a_cancelled_call_takes_no_core():
    assert assign(scheduler_with(5, claim=lambda call: call.number % 2, desk=2)) == {"desk": [1, 3]}


def test_a_removed_worker_gives_up_its_calls():
    scheduler = scheduler_with(2, desk=1, tower=1)
    assign(scheduler)
    assert [call.number for call in scheduler.remove_worker("tower")] == [1]
    assert (scheduler.holder(0), scheduler.holder(1)) == ("desk", None)
