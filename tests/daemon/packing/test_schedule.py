"""The schedule and the model cache, on a simulated clock."""

import math
import random

import pytest

from streamd.daemon.config import Packing
from streamd.daemon.journal.feed import Backlog
from streamd.daemon.packing.model_cache import ModelCache, NoRoomError
from streamd.daemon.packing.schedule import OVERDUE_SECONDS, Action, Demand, Outcome, Schedule

MIB = 1 << 20
HOUR = 3600


class World:
    """Plays the packer. A model takes 100 MiB, and a job as long as `takes` says."""

    def __init__(self, models=100, takes=lambda name: 1, **rules):
        self.rules = Packing(memory=models * 100 * MIB, **{"threads": 2, "flush_after": 10} | rules)
        self.now, self.takes, self.failing = 1000.0, takes, set()
        self.cache = ModelCache(self.rules, lambda: self.now)
        self.schedule = Schedule(self.rules, self.cache)
        self.demands, self.running, self.done, self.loads = {}, {}, [], []

    def arrive(self, name, size=100, **more):
        before = self.demands.get(name, Demand(Backlog(), 0, self.rules.max_wait))
        backlog = Backlog(
            before.backlog.size + size, before.backlog.since or self.now, more.pop("is_at_risk", False)
        )
        self.demands[name] = before._replace(
            backlog=backlog, last_arrival=self.now, journal_space=backlog.size, **more
        )
        self.schedule.update(name, self.demands[name])

    def run(self, seconds):
        end = self.now + seconds
        while True:
            while job := self.schedule.next_job(self.now):
                self._start(job)
            self.now = max(min(self.schedule.wake_at(self.now), end, *self.running.values()), self.now)
            for job in [job for job, at in self.running.items() if at <= self.now]:
                self._finish(job)
            if self.now >= end:
                return

    def _start(self, job):
        assert job.stream not in [other.stream for other in self.running]
        if job.action is Action.PACK:
            is_new = job.stream not in self.cache.modelled()
            try:
                self.cache.lease(job.stream, None, 100 * MIB, may_evict=job.may_evict)
            except NoRoomError as refusal:
                return self.schedule.put_off(job, refusal.size)
            self.loads += [job.stream] * is_new
        self.running[job] = self.now + self.takes(job.stream)
        return None

    def _finish(self, job):
        del self.running[job]
        demand, outcome = (
            self.demands[job.stream],
            Outcome.FAILED if job.stream in self.failing else Outcome.DONE,
        )
        if job.action is Action.CLOSE or outcome is Outcome.FAILED:
            self.cache.drop(job.stream)
            demand = demand._replace(archive_size=0) if outcome is Outcome.DONE else demand
        else:
            self.cache.give_back(job.stream, 100 * MIB)
            opened_at = demand.archive_opened_at if demand.archive_size else self.now
            size = demand.archive_size + demand.backlog.size
            demand = demand._replace(
                backlog=self._rest_of(demand.backlog),
                journal_space=0,
                archive_size=size,
                archive_opened_at=opened_at,
                runs_alone=False,
            )
        self.demands[job.stream] = demand
        self.done.append((round(self.now - 1000), job.stream, job.action))
        self.schedule.finish_job(job, outcome, demand, self.now)

    def _rest_of(self, backlog):
        """A turn takes 64 MiB of bulk, and all of anything else."""
        left = backlog.size - 64 * MIB
        return backlog._replace(size=left) if backlog.is_bulk and left > 0 else Backlog()

    def times(self, name, action=Action.PACK):
        return [at for at, stream, done in self.done if (stream, done) == (name, action)]


def test_each_sample_of_a_run_keeps_its_model_and_other_streams_get_their_turn():
    world = World(models=4, close_size=1 << 40)
    for number in range(12):
        world.demands[number] = Demand(Backlog(640 * MIB, world.now, is_bulk=True), world.now, HOUR, True)
        world.schedule.update(number, world.demands[number])
        world.schedule.end(number)
    world.arrive("other", 200 * MIB)
    world.run(100)
    assert sorted(world.loads, key=str) == sorted([*range(12), "other"], key=str)
    assert all(len(world.times(number)) == 10 for number in range(12)) and world.times("other")[0] < 10


def test_a_trickle_waits_for_flush_after_and_enough_bytes_do_not():
    world = World()
    world.arrive("trickle")
    world.arrive("bulk", 4 * MIB)
    world.run(60)
    assert (world.times("trickle"), world.times("bulk")) == ([11], [1])


def test_by_default_a_trickle_waits_for_enough_unless_its_chunks_are_awaited():
    world = World(flush_after=None, threads=8)
    world.arrive("watched", is_watched=True)
    world.arrive("forwarded", is_forwarded=True)
    world.arrive("lively", MIB)
    for _ in range(13):
        world.arrive("slow")
        world.arrive("steady", 50_000)
        world.run(HOUR)
    assert [world.times(name) for name in ("watched", "forwarded", "lively")] == [[11]] * 3
    assert (world.times("steady"), world.times("slow")) == ([5 * HOUR + 1, 11 * HOUR + 1], [12 * HOUR + 1])


@pytest.mark.parametrize(
    ("has_come_back", "close_idle", "closes"), [(False, None, 3), (True, None, 0), (True, HOUR, 3)]
)
def test_by_default_pauses_end_no_archive_of_a_stream_that_has_come_back(has_come_back, close_idle, closes):
    world = World(flush_after=None, close_idle=close_idle)
    for _ in range(3):
        world.arrive("door", has_come_back=has_come_back)
        world.run(10 * HOUR)
    assert len(world.times("door", Action.CLOSE)) == closes
    world.run(48 * HOUR)
    assert not world.schedule.states


@pytest.mark.parametrize(("threads", "last"), [(1, 16), (4, 4), (16, 1)])
def test_as_many_jobs_run_as_there_are_threads(threads, last):
    world = World(threads=threads)
    for number in range(16):
        world.arrive(number, 4 * MIB)
    world.run(60)
    assert (len(world.done), world.done[-1][0]) == (16, last)


@pytest.mark.parametrize("models", [1, 100])
def test_a_hung_job_keeps_neither_its_thread_nor_all_the_memory(models):
    world = World(models, takes=lambda name: math.inf if name == "hung" else 1, threads=1)
    world.arrive("hung", 200 * MIB)
    world.arrive("other", 200 * MIB)
    world.run(60)
    assert world.times("other") == [OVERDUE_SECONDS + 1]


def test_jobs_wait_for_each_other_where_memory_has_room_for_one():
    world = World(1, threads=4)
    for name in "abc":
        world.arrive(name, 200 * MIB)
    world.run(5)
    assert [world.times(name) for name in "abc"] == [[1], [2], [3]]


def busy(world, seconds, pause=5):
    for _ in range(seconds // pause):
        world.arrive("busy")
        world.run(pause)


@pytest.mark.parametrize(
    ("size", "more", "packed_at"),
    [(100, {}, [60 + HOUR + 1]), (128 * MIB, {}, [61]), (100, {"is_at_risk": True}, [62])],
)
def test_with_no_room_a_stream_waits_for_a_batch(size, more, packed_at):
    world = World(2, max_wait=HOUR)
    busy(world, 60)
    world.arrive("other", size, **more)
    busy(world, HOUR + 10)
    assert world.times("other") == packed_at


def test_an_idle_model_gives_way():
    world = World(2)
    busy(world, 60)
    world.arrive("other")
    world.run(120)
    [packed_at] = world.times("other")
    assert world.times("busy")[-1] + 20 <= packed_at < 120


def test_a_model_is_not_idle_in_its_streams_usual_pauses():
    world = World(2)
    busy(world, HOUR, pause=600)
    world.arrive("other")
    busy(world, HOUR, pause=600)
    assert (world.times("other"), world.loads) == ([], ["busy"])


def test_a_lone_stream_never_waits_for_a_batch_after_its_archive_has_closed():
    world = World(1)
    for _ in range(2):
        world.arrive("a")
        world.run(3 * HOUR)
    assert world.times("a") == [11, 3 * HOUR + 11]
    assert world.times("a", Action.CLOSE) == [2 * HOUR + 1, 5 * HOUR + 1]
    assert not world.schedule.states


def test_archives_close_by_size_and_by_age():
    world = World(close_size=10 * MIB, close_age=100)
    world.arrive("large", 10 * MIB)
    busy(world, 150)
    assert (world.times("large", Action.CLOSE), world.times("busy", Action.CLOSE)) == ([2], [112])


def test_a_pressed_journal_packs_its_largest_streams_at_once():
    world = World()
    for name, size in [("small", 10), ("large", 3000), ("middle", 2000)]:
        world.arrive(name, size)
    world.schedule.press(4000)
    world.run(5)
    assert sorted(name for _, name, _ in world.done) == ["large", "middle"]


def test_a_doubted_stream_runs_alone():
    world = World(threads=4)
    for name in "abc":
        world.arrive(name, 4 * MIB, runs_alone=name == "b")
    world.run(5)
    assert [world.times(name) for name in "abc"] == [[1], [2], [3]]


def test_a_failed_job_is_tried_again_but_not_while_the_daemon_stops():
    world = World()
    world.failing.add("a")
    world.arrive("a", 4 * MIB)
    world.run(5.5)
    world.schedule.drain()
    world.run(60)
    assert (world.times("a"), world.schedule.load) == ([1, 3, 5, 6], 0)


def test_a_stop_during_a_turn_brings_one_more():
    world = World()
    world.arrive("a", 4 * MIB)
    world.run(0.5)
    world.schedule.drain()
    world.run(5)
    assert [action for _, _, action in world.done] == [Action.PACK, Action.PACK, Action.CLOSE]


@pytest.mark.parametrize("seed", range(20))
def test_under_any_load_limits_hold_and_all_is_packed_in_time(seed):
    dice = random.Random(seed)
    models, threads = dice.choice([1, 3, 20]), dice.choice([1, 2, 8])
    world = World(
        models,
        lambda _: dice.uniform(0, 4),
        threads=threads,
        max_wait=600,
        flush_after=dice.choice([None, 10]),
    )
    for _ in range(400):
        world.arrive(dice.randrange(30), dice.choice([10, MIB, 200 * MIB]))
        world.run(dice.expovariate(0.2))
        assert len(world.running) <= threads and len(world.cache.modelled()) <= models
        assert all(world.now - (each.backlog.since or math.inf) < 900 for each in world.demands.values())
    world.schedule.drain()
    world.run(600)
    assert not (
        world.schedule.states
        or any(each.backlog.size or each.archive_size for each in world.demands.values())
    )
