"""Each built-in layer of Keras exports with its sizes open."""

import pytest
from exported_keras import LAYERS, check_layer


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_agrees_with_keras_at_any_size(name):
    check_layer(name)
