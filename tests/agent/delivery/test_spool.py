import contextlib
import random
import resource
import shutil
import signal

import pytest

from elbowroom.agent.delivery.spool import Spool
from elbowroom.v1.errors import ElbowroomError

MIB = 2**20


def payload(number, size=1000):
    return number.to_bytes(4) * (size // 4)


def fill(spool, numbers, size=1000):
    for number in numbers:
        spool.append(payload(number, size), 1, 0.0)
    return spool


def contents(spool, size=1000):
    records = spool.oldest((), 10**6, 2**40)
    numbers = [int.from_bytes(record.sample[:4]) for record in records]
    assert [record.sample for record in records] == [payload(number, size) for number in numbers]
    return numbers


def after_a_crash(folder):
    """A copy of the files as kill -9 would leave them."""
    return shutil.copytree(folder, folder.with_name(folder.name + "-crashed"))


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def open_spool():
    with contextlib.ExitStack() as stack:
        yield lambda folder, size=8 * MIB: stack.enter_context(contextlib.closing(Spool(folder, size)))


@contextlib.contextmanager
def files_limited_to(size):
    """The kernel refuses writes past this offset, much as a full disk does."""
    handler, limits = signal.signal(signal.SIGXFSZ, signal.SIG_IGN), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


def test_what_was_not_acknowledged_survives_a_crash(folder, open_spool):
    spool = fill(open_spool(folder), range(1, 11))
    spool.forget(range(1, 9))
    fill(spool, [11])
    restarted = fill(open_spool(after_a_crash(folder)), [12])
    assert (contents(restarted), restarted.dropped) == ([9, 10, 11, 12], 0)


@pytest.mark.parametrize("size", [300, 3000, 20000])
def test_the_folder_stays_within_its_bound_and_the_oldest_are_dropped_and_counted(folder, open_spool, size):
    spool, count, most = open_spool(folder, MIB // 2), 700_000 // size, MIB // 2
    for number in range(count):
        fill(spool, [number], size)
        assert sum(path.stat().st_size for path in folder.iterdir()) <= most
    assert contents(spool, size) == list(range(spool.dropped, count))
    assert most / 2 < len(spool) * size < count * size
    assert open_spool(after_a_crash(folder)).dropped == spool.dropped


def test_the_smallest_spool_still_keeps_the_present(folder, open_spool):
    spool = fill(open_spool(folder, 1), range(5))
    assert (contents(spool), spool.dropped) == ([4], 4)


def test_the_disk_is_given_back_after_an_outage(folder):
    spool = fill(Spool(folder, 8 * MIB), range(200), 10000)
    spool.forget(range(1, 201))
    spool.close()
    assert sum(path.stat().st_size for path in folder.iterdir()) < 20000


@pytest.mark.parametrize("damage", ["header", "page", "byte", "truncated", "deleted", *range(12)])
def test_every_sample_in_a_damaged_spool_is_either_whole_or_counted(folder, open_spool, damage):
    fill(Spool(folder, 8 * MIB), range(100)).close()
    path, chance = folder / "spool.db", random.Random(damage)
    data = bytearray(path.read_bytes())
    middle = data.find(payload(50))
    start, length = {"header": (0, 100), "page": (middle // 4096 * 4096, 4096), "byte": (middle + 9, 1)}.get(
        damage, (int(len(data) * chance.random() ** 4), chance.choice([1, 30, 5000]))
    )
    data[start : start + length] = chance.randbytes(length)
    path.write_bytes(data[:middle] if damage == "truncated" else data)
    if damage == "deleted":
        path.unlink()
    spool = fill(open_spool(folder), [100])
    kept = contents(spool)
    assert (len(kept) + spool.dropped, kept[-1], sorted(set(kept))) == (101, 100, kept)
    assert spool.dropped <= {"page": 6, "byte": 1}.get(damage, 100)
    assert contents(open_spool(after_a_crash(folder))) == kept


def test_samples_lost_with_the_log_are_counted_though_older_ones_come_back(folder, open_spool):
    fill(Spool(folder, 8 * MIB), range(50), 100).close()
    spool = open_spool(folder)
    spool.forget(range(1, 51))
    fill(spool, range(50, 70), 100)
    crashed = after_a_crash(folder)
    (crashed / "spool.db-wal").write_bytes(b"junk" * 100)
    restarted = open_spool(crashed)
    assert (contents(restarted, 100), restarted.dropped) == (list(range(50)), 20)


def test_a_spool_that_was_emptied_reports_no_loss(folder, open_spool):
    spool = fill(Spool(folder, 8 * MIB), range(5))
    spool.forget([4, 5])
    spool.close()
    restarted = open_spool(folder)
    assert (contents(restarted), restarted.dropped) == ([0, 1, 2], 0)


def test_damage_under_a_running_agent_is_mended(folder, open_spool):
    fill(Spool(folder, 8 * MIB), range(1000)).close()
    spool = open_spool(folder)
    with (folder / "spool.db").open("r+b") as file:
        file.seek(50 * 4096)
        file.write(b"\xff" * 4096)
    contents(spool)
    kept = contents(fill(spool, [1000]))
    assert (len(kept) + spool.dropped, 0 < spool.dropped < 10) == (1001, True)


def test_on_a_full_disk_samples_wait_in_bounded_memory_and_are_written_later(folder, open_spool, caplog):
    spool = fill(open_spool(folder), range(3), 20000)
    with files_limited_to(MIB // 16):
        fill(spool, range(3, 100), 20000)
    kept = contents(spool, 20000)
    assert (kept[:3], kept[-1], len(kept) + spool.dropped) == ([0, 1, 2], 99, 100)
    assert (spool.dropped > 40, caplog.text.count("cannot write the spool")) == (True, 1)
    crashed = open_spool(after_a_crash(folder))
    assert (contents(crashed, 20000), crashed.dropped) == ([0, 1, 2], 97)
    shutil.rmtree(folder.with_name("state-crashed"))
    fill(spool, [100], 20000)
    assert contents(open_spool(after_a_crash(folder)), 20000) == [*kept, 100]


def test_an_agent_starts_on_a_full_disk(folder, open_spool):
    with files_limited_to(100):
        spool = fill(open_spool(folder), range(3))
        assert contents(spool) == [0, 1, 2]
    assert contents(fill(spool, [3])) == [0, 1, 2, 3]


def test_a_folder_that_is_taken_or_is_no_folder_is_refused(folder, open_spool):
    open_spool(folder)
    with pytest.raises(ElbowroomError, match="another agent is using"):
        Spool(folder, MIB)
    with pytest.raises(ElbowroomError, match="set --state-dir to a writable folder"):
        Spool(folder / "spool.db", MIB)
