import pytest
from hypothesis import given
from hypothesis import strategies as st

from elbowroom.agent.verify.verdicts import Trial, judge


def judged(*trials):
    return judge("memory_read", "read", [Trial(100, *trial) for trial in trials], (0.7, 1.3))


@pytest.mark.parametrize(
    ("trial", "verdict", "words"),
    [
        ((97, 1, 1), "agrees", "97%"),
        ((90, 300, 10), "agrees", "90%"),
        ((200, 30, 5), "disagrees", "2 times"),
        ((50, 5, 2), "disagrees", "50%"),
        ((0, 640, 1), "disagrees", "the same with the load and without"),
        ((50, 80, 2), "cannot be judged", "other load counts 80%"),  # it may have given way
        ((100, 80, 40), "cannot be judged", "give or take 40%"),
        ((150, 80, 40), "cannot be judged", "quieter"),
    ],
)
def test_a_verdict_allows_for_other_load(trial, verdict, words):
    check = judged(trial, trial, trial)
    assert (check.verdict, words in check.reason) == (verdict, True), check.reason


def test_one_disturbed_trial_changes_nothing_and_two_convict_nobody():
    assert judged((100,), (400,), (101,)).verdict == "agrees"
    assert judged((100,), (400,), (300,)).verdict == "cannot be judged"


@given(st.lists(st.tuples(st.floats(0, 1e3), st.floats(0, 1e3), st.floats(-1, 1)), min_size=2, max_size=5))
def test_a_right_counter_never_disagrees_whatever_else_runs(disturbances):
    trials = [(100 + error * doubt, others, doubt) for others, doubt, error in disturbances]
    assert judged(*trials).verdict != "disagrees"
