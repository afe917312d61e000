import itertools

import pytest

from elbowroom.backend.ingest.pod_rows import PodRows
from tests.support.fleet import Bench


@pytest.fixture
def bench():
    bench = Bench()
    bench.rows = PodRows(bench.cluster)
    return bench


def feed(bench, count, pods, name="node"):
    system = bench.system(name)
    return [row for tick in range(count) for row in bench.rows.add(system, bench.sample(pods(tick)), True)]


def test_a_pod_gets_a_row_at_once_and_then_the_mean_of_every_five_minutes(bench):
    bench.bind("p", "shop/Deployment/web", namespace="shop", evictable=True)
    rows = feed(bench, 81, lambda tick: {"p": {"cpu_used": tick % 2, "ipc": 2.0 if tick % 4 == 0 else None}})
    assert len(rows) == 5
    assert {b.time_us - a.time_us for a, b in itertools.pairwise(rows)} == {300 * 10**6}
    last = rows[-1]
    assert (last.duration, last.reading.cpu_used, last.reading.ipc, last.reading.memory_used) == (300, 0.5, 2, None)
    assert (last.namespace, last.name, last.workload, last.borrower) == ("shop", "p", "shop/Deployment/web", True)


def test_a_pod_that_lived_between_two_rows_still_gets_one(bench):
    def pods(tick):
        brief = {"cpu_used": 3.0, "memory_bytes_per_second": 1e9, "memory_traffic_source": "estimated"}
        return ({"brief": brief} if tick == 30 else {}) | {"p": {"cpu_used": 1.0}}

    rows = feed(bench, 60, pods)
    [brief] = [row for row in rows if row.reading.uid == "brief"]
    assert (brief.duration, brief.reading.cpu_used, brief.reading.memory_traffic_source) == (15, 3, "estimated")
    assert (brief.name, brief.borrower) == (None, None)
    assert {row.reading.cpu_used for row in rows if row is not brief} == {1}


def test_a_resend_to_another_replica_meets_the_same_keys(bench):
    samples = [bench.sample({"p": {"cpu_used": 1.0}}) for _ in range(60)]
    first = {row.time_us for sample in samples for row in bench.rows.add(bench.system(), sample, True)}
    other = PodRows(bench.cluster)
    again = {row.time_us for sample in samples[:6:-1] for row in other.add(bench.system(), sample, False)}
    assert again
    assert again <= first


def test_nodes_do_not_all_write_at_the_same_moment(bench):
    rows = [feed(bench, 1, lambda _: {"p": {}}, f"node-{number}")[0] for number in range(200)]
    assert len({row.time_us % (300 * 10**6) // (30 * 10**6) for row in rows}) == 10


def test_readings_from_before_a_gap_keep_their_own_period(bench):
    first = feed(bench, 2, lambda _: {"old": {"cpu_used": 1.0}})[0]
    bench.now += 86400
    old, new = feed(bench, 1, lambda _: {"new": {"cpu_used": 2.0}})
    assert (old.reading.uid, old.time_us - first.time_us, new.reading.uid) == ("old", 300 * 10**6, "new")
    assert new.observed_at - old.observed_at > 85000


def test_a_busy_writer_gets_no_first_rows_and_loses_no_reading_by_it(bench):
    assert bench.rows.add(bench.system(), bench.sample({"early": {}}), True, busy=True) == []
    assert "early" in {row.reading.uid for row in feed(bench, 20, lambda _: {"p": {}})}


def test_an_impossible_ratio_is_no_ipc(bench):
    [row] = feed(bench, 1, lambda _: {"p": {"instructions_per_second": 1e15, "cycles_per_second": 1e-300}})
    assert row.reading.ipc is None
