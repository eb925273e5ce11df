"""Whole scenarios against plain TensorFlow. `scripts/random-scenarios` runs this for longer."""

import pytest
from scenarios.draws import LONG_CALLS, Call, Flags, LongCall, Scenario, Step
from scenarios.search import Search

WAITING = Flags(level=2, min_cluster_size=1, is_lazy=False)


def test_random_scenarios_agree_with_tensorflow():
    with Search(shrink_seconds=120) as search:
        for seed in range(12):
            assert search.run(seed, scenarios=10) is None
    assert 4 * search.tally.compiled_calls > search.tally.calls


def test_each_kind_of_long_call_keeps_its_promise():
    with Search(shrink_seconds=0) as search:
        for kind in LONG_CALLS:
            before = search.tally.compiled_calls
            assert search.check(LongCall(kind, (Step("product"),), caller="direct", width=128)) is None
            assert search.tally.compiled_calls > before, kind


def test_a_long_list_that_tensorflow_fills_leaves_no_holes_in_the_heap():
    with Search(shrink_seconds=0) as search:
        assert search.check(LongCall("grows", (Step("product", 0, 1, 1),), 1, caller="direct", width=128)) is None
        assert search.tally.compiled_calls > 0


@pytest.mark.parametrize("caller", ["direct", "exported"])
def test_a_caller_without_the_executor_runs_loops_writes_and_empty_inputs(caller):
    steps = (Step("loop", body=(Step("product"), Step("gather", choice=3))), Step("write", choice=1), Step("read"))
    actions = tuple(Call(size, "refilled", 2) for size in ("zero", "one", "usual", "many_rows"))
    with Search(shrink_seconds=0) as search:
        assert search.check(Scenario(steps, actions, caller, flags=WAITING)) is None
    assert search.tally.compiled_calls > 0


def test_a_late_loop_of_a_long_program_keeps_what_it_reads():
    """The planner's list of statements grows just as the last loop ends, whose back edge must survive that."""
    scenario = Scenario(
        steps=(
            Step("loop", 0, 0, 0, (Step("loop", 0, 3, 2, (Step("part", 0, 0, 9, ()),)),)),
            Step("rolled", 3, 1, 11, ()),
            Step("loop", 1, 1, 8, (Step("solved", 0, 2, 7, ()),)),
            Step("loop", 3, 0, 10, (Step("pooled", 3, 0, 10, ()),)),
        ),
        actions=(Call(size="one", source="fresh", times=2, fetches=frozenset({2})),),
        caller="dataset",
        width=128,
        flags=WAITING,
    )
    with Search(shrink_seconds=0) as search:
        assert search.check(scenario) is None
    assert search.tally.compiled_calls > 0
