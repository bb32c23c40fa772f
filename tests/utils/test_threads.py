import threading

import pyarrow as pa
import pytest

import fastagg as fa
from fastagg._utils.threads import parallel_map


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
