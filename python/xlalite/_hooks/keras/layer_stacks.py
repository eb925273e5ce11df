"""Notes where each layer is made, for reports. The call of a Functional model has no frame of the user's script."""

import sys
import traceback
import weakref
from collections.abc import Callable
from typing import Any

from xlalite._hooks.keras import hooks

# For each Keras, the module of its Layer and a method that Layer.__init__ calls. We leave __init__ itself alone,
# because Keras reads its signature.
_PLACES = {"keras.src.layers.layer": "_initialize_tracker", "tf_keras.src.engine.base_layer": "_init_set_name"}

_stacks: dict[int, list[tuple[str, int]]] = {}  # By the id of a layer, since a subclass may have no hash.


def install() -> None:
    for module, method in _PLACES.items():
        if owner := getattr(sys.modules.get(module), "Layer", None):
            hooks.wrap(owner, method, _note_stack)


def stack_of(layer: Any) -> list[tuple[str, int]]:
    """The file and the line of each frame that led to the layer, the innermost first. Empty if xlalite was off."""
    return _stacks.get(id(layer), [])


def _note_stack(original: Callable[..., Any], layer: Any, *args: Any, **kwargs: Any) -> Any:
    if id(layer) not in _stacks:
        own = [getattr(vars(base).get("__init__"), "__code__", None) for base in type(layer).__mro__]
        _stacks[id(layer)] = [
            (frame.f_code.co_filename, line)
            for frame, line in traceback.walk_stack(sys._getframe())
            if frame.f_code not in own and "__autograph_generated" not in frame.f_code.co_filename
        ]
        weakref.finalize(layer, _stacks.pop, id(layer))
    return original(layer, *args, **kwargs)
