"""Whole programs against plain TensorFlow. `scripts/random-programs` runs this for longer."""

from random_programs.search import Search


def test_random_programs_agree_with_tensorflow():
    with Search(shrink_seconds=120) as search:
        for seed in range(12):
            assert search.run(seed, programs=10) is None
    assert 2 * search.tally.compiled_calls > search.tally.calls
