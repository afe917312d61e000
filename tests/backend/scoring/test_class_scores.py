"""What the plugin may work out for itself between two answers agrees with the pipeline."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from elbowroom.backend.scoring.class_scores import ClassScores, class_scores
from elbowroom.backend.scoring.scorers import SCORERS
from tests.support.scoring import GB, GIB, World, pod, traffic

NODE = st.fixed_dictionaries({"cpu_used": st.floats(0, 16), "memory_used": st.floats(0, 64 * GIB)})
SMALL = st.builds(pod, st.floats(0.01, 0.6), st.integers(1, 2 * GIB), bandwidth=st.none() | st.floats(0, 1 * GB))
LARGE = st.builds(pod, st.floats(0.01, 12), st.integers(1, 48 * GIB), bandwidth=st.none() | st.floats(0, 20 * GB))


def on(world, node, asked):
    return ClassScores(
        *(column[world.fleet.table.rows.get(node, 0)] for column in class_scores(world.pipeline, asked, ""))
    )


def reserve(world, node, what):
    world.fleet.guess(what, world.workloads.demand(what), node)


@pytest.mark.parametrize("scorer", SCORERS)
def test_a_pods_cost_is_what_its_next_replica_loses(scorer):
    world = World(weights={scorer: 1})
    for name, used in {"a": 3, "b": 9}.items():
        world.add_node(name)
        world.report(name, cpu_used=used, ipc=1.0, l3_misses_per_second=1e7, cpu_pressure=0.1, **traffic(2 * used))
    first, second = pod(2, 8 * GIB), pod(2, 8 * GIB)
    before = on(world, "b", first)
    assert before.scores == world.scores(first)["b"]
    assert (before.costs > 0) == (scorer not in ("stall", "interference"))
    reserve(world, "b", first)
    assert world.scores(second)["b"] == pytest.approx(before.scores - before.costs)


@settings(max_examples=300)
@given(NODE, st.floats(0, 32), SMALL | LARGE, st.lists(SMALL, min_size=1, max_size=8), st.floats(0.3, 1))
def test_within_the_slack_the_score_is_off_by_under_2_and_no_ceiling_is_crossed(use, gigabytes, asked, others, ceiling):
    world = World(ceilings=dict.fromkeys(("cpu", "memory", "memory-bandwidth"), ceiling))
    world.report("node", **use, **traffic(gigabytes))
    answer, footprints = on(world, "node", asked), [on(world, "node", other) for other in others]
    estimate, slack = answer.scores, answer.slack
    for other, footprint in zip(others, footprints, strict=True):
        estimate, slack = estimate - footprint.costs, slack - footprint.sizes
        if slack < 1e-9:
            break
        reserve(world, "node", other)
        now = on(world, "node", asked)
        assert estimate == pytest.approx(now.scores, abs=2)
        assert now.over_ceiling == answer.over_ceiling


def test_small_pods_on_a_node_with_room_need_no_new_answer():
    world = World(ceilings={"cpu": 0.8})
    world.report("node")
    answer = on(world, "node", pod(0.1))
    assert answer.slack > 10 * answer.sizes > 0


def test_a_node_without_fresh_samples_has_the_median_whatever_is_placed_on_it():
    world = World(ceilings={"cpu": 0.1})
    world.report("stale", age=3600, cpu_used=16)
    world.report("fresh")
    median = world.scores(pod(1))["fresh"]
    assert on(world, "stale", pod(1)) == on(world, "unknown", pod(1)) == (median, 0, 0, 0, False)


def test_a_guest_has_no_slack_since_its_pods_count_against_its_siblings():
    world = World()
    host = world.report("host", is_node=False, sockets=[traffic(5)])
    world.add_node("guest", annotations={"elbowroom.io/host-uuid": host.uuid})
    world.report("guest")
    answer = on(world, "guest", pod(0.1))
    assert answer.sizes > answer.slack == 0
