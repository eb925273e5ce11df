"""Whole programs against plain TensorFlow. `scripts/random-programs` runs this for longer."""

import time

import pytest
from random_programs.search import Search


@pytest.mark.parametrize("seed", [0, 1])
def test_random_programs_agree_with_tensorflow(seed):
    with Search(shrink_seconds=120) as search:
        assert search.run(seed, programs=30, until=time.monotonic() + 300) is None
    assert 2 * search.tally.compiled_calls > search.tally.calls
