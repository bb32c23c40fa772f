import threading

import pyarrow as pa
import pytest

import fastagg as fa
from fastagg._utils.threads import available_cores, parallel_map, side_by_side, using_threads


def test_the_first_items_error_is_raised_however_late():
    later_failed = threading.Event()

    def task(item):
        if item == 0:
            later_failed.wait(10)
        later_failed.set()
        raise ValueError(item)

    with pytest.raises(ValueError, match="0"):
        parallel_map(task, range(2), 2)


@pytest.mark.usefixtures("quiet")
def test_one_thread_holds_for_encoding_too(rng, monkeypatch):
    table = pa.table(list(rng.normal(size=(3, 30_000))), list("aby"))
    monkeypatch.setattr(threading.Thread, "start", lambda _: pytest.fail("a thread was started"))
    released = fa.release_table(table, label="y", min_size=10, effort="fast", threads=1)
    assert fa.fit_table(released, threads=1).n_bags == 3000
    assert len(fa.pick(table, min_size=10, effort="fast", threads=1).table) == 30_000


@pytest.mark.parametrize(("threads", "most"), [(1, 4), (4, 1), (4, 2), (2, 9)])
def test_tasks_side_by_side_keep_their_order_and_their_bounds(threads, most):
    taken, ahead = [], []

    def tasks():
        for number in range(20):
            taken.append(number)
            yield lambda number=number: (number, available_cores())

    with using_threads(threads):
        for place, (number, cores) in enumerate(side_by_side(tasks(), most)):
            assert (number, cores) == (place, max(1, threads // most))
            ahead.append(taken[-1] - place)
    assert len(ahead) == 20
    assert max(ahead) <= min(most, threads + 1)


def test_a_failure_side_by_side_ends_the_rest():
    started = []
    tasks = (lambda n=n: started.append(n) or 1 / (n - 2) for n in range(100))
    with using_threads(2), pytest.raises(ZeroDivisionError):
        list(side_by_side(tasks, 2))
    assert len(started) < 6
