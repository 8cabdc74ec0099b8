import gc
import threading
import weakref

import pytest

from streamd.sdk import Tasks


class Model:
    pass


@pytest.fixture(params=[1, 4])
def tasks(request):
    tasks = Tasks(request.param)
    yield tasks
    tasks.close()


def test_a_task_gets_the_results_of_those_it_waits_for(tasks):
    assert tasks.run(pow, tasks.run(sum, [1, 2]), tasks.run(len, "ab")).result() == 9


def test_tasks_on_one_object_keep_their_order(tasks):
    model, seen = Model(), []
    for number in range(2000):
        last = tasks.run(seen.append, number, on=model)
    last.result()
    assert seen == list(range(2000))


def test_a_failure_stops_what_follows(tasks):
    model, seen = Model(), []
    tasks.run(int, "x", on=model)
    with pytest.raises(ValueError, match="'x'"):
        tasks.run(seen.append, 1, on=model).result()
    assert not seen


def test_independent_tasks_run_side_by_side():
    tasks, meeting = Tasks(2), threading.Barrier(2, timeout=60)
    waits = [tasks.run(meeting.wait, on=model) for model in (Model(), Model())]
    assert {wait.result() for wait in waits} == {0, 1}
    tasks.close()


def test_the_latest_task_does_not_keep_earlier_results_alive(tasks):
    model = Model()
    gc.disable()
    try:
        early = weakref.ref(tasks.run(Model, on=model).result())
        for _ in range(50):
            tasks.run(Model, on=model).result()
        assert early() is None
    finally:
        gc.enable()


def test_an_early_task_does_not_keep_later_results_alive():
    tasks, model, go = Tasks(2), Model(), threading.Event()
    first = tasks.run(go.wait, on=model)
    later = [tasks.run(Model, on=model) for _ in range(3)]
    go.set()
    middle = weakref.ref(later[1].result())
    later[2].result()
    tasks.close()
    del later
    assert first.result() and middle() is None
