"""Whole scenarios against plain TensorFlow. `scripts/random-scenarios` runs this for longer."""

from scenarios.search import Search


def test_random_scenarios_agree_with_tensorflow():
    with Search(shrink_seconds=120) as search:
        for seed in range(12):
            assert search.run(seed, scenarios=10) is None
    assert 2 * search.tally.compiled_calls > search.tally.calls
