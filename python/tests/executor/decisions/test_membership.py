from pitchin.executor.membership import MAX_SILENT_TICKS, SILENT_TICKS, SLOW_START_TICKS, Membership
from pitchin.executor.shares import Share

BOTH = ["desk", "tower"]


def start(members, name):
    members.started(name, Share(name, 1, 1, None, 0.05))


def ready(*names, max_workers=None):
    members = Membership(max_workers, idle_ticks=30)
    for name in names:
        start(members, name)
        assert members.admit(name)
    return members


def ticks_until_lost(members, silent, usable):
    return next(count for count in range(1, 1000) if members.tick(silent, BOTH, usable))


def test_a_silent_worker_is_lost_soon_if_another_can_take_over():
    assert ticks_until_lost(ready(*BOTH), ["desk"], BOTH) == SILENT_TICKS
    assert ticks_until_lost(ready("desk"), ["desk"], BOTH) == SILENT_TICKS


def test_workers_get_longer_if_all_are_silent():
    assert ticks_until_lost(ready(*BOTH), BOTH, BOTH) == MAX_SILENT_TICKS


def test_a_heartbeat_starts_the_count_again():
    members = ready(*BOTH)
    for count in range(1, 100):
        assert members.tick(["desk"] if count % SILENT_TICKS else [], BOTH, BOTH) == []


def test_a_slow_computer_gives_up_its_place_and_cannot_exceed_max_workers():
    members = ready(max_workers=1)
    start(members, "desk")
    for _ in range(SLOW_START_TICKS):
        assert members.vacancies() == 0
        members.tick([], [], BOTH)
    assert (members.vacancies(), members.may_start("desk"), members.may_start("tower")) == (1, False, True)
    start(members, "tower")
    assert (members.admit("tower"), members.admit("desk")) == (True, False)


def test_an_idle_worker_is_let_go_and_sooner_if_jobs_are_queued():
    members = ready(*BOTH)
    for _ in range(3):
        members.tick([], ["tower"], BOTH)
    assert members.idle_workers(jobs_are_queued=True) == ["desk"]
    assert members.idle_workers(jobs_are_queued=False) == []
    for _ in range(28):
        members.tick([], ["tower"], BOTH)
    assert members.idle_workers(jobs_are_queued=False) == ["desk"]


def test_a_failed_computer_is_tried_again_with_backoff():
    members = ready()
    members.back_off("tower", for_ever=True)
    for expected in (2, 4, 8):
        assert members.back_off("desk") == (expected == 2)
        for _ in range(expected):
            assert not members.may_start("desk")
            members.tick([], [], BOTH)
        assert members.may_start("desk")
    assert not members.may_start("tower")
