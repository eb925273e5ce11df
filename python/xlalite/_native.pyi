"""The native part of a direct call, and of the report on a script. It trusts its caller to pass these types."""

from collections.abc import Callable, Hashable
from types import CodeType
from typing import Any, TypeAlias

# The addresses of a DirectEntry and of its TFE_Context, and the number of results.
Callee: TypeAlias = tuple[int, int, int]
# The results; or the code and the message of an error; or None if TensorFlow must make the call.
Outcome: TypeAlias = list[Any] | tuple[int, bytes] | None

def set_up(
    library: bytes, array_class: type, types: dict[Any, int], describe: Callable[[Any], tuple[Hashable, Any] | None], /
) -> None:
    """`library` is one of TensorFlow's modules, and `types` has its number for each of NumPy's types."""

def flatten(
    args: tuple[Any, ...], kwargs: dict[str, Any], defaults: tuple[Any, ...], signature_size: int, /
) -> tuple[Hashable, list[Any]] | None:
    """A key, and the leaves that a route passes on. Calls with equal keys have their leaves in the same places.

    `signature_size` is the number of tensors in the function's signature, or -1 if it has none.
    """

def settings_of_thread(context: Any, /) -> tuple[bool, str, Any]:
    """Whether the thread runs ops eagerly and with no callbacks, its device, and its options for calls or None."""

def make_route(
    callee: Callee, may_spare_copies: bool, places: list[int], sizes: list[list[int | None]], captured: list[Any], /
) -> object | None:
    """Each argument is the leaf at one of `places`, and must have those of its `sizes` that are not None."""

def call_by_route(route: object, leaves: list[Any], /) -> Outcome: ...
def call_on_tensors(callee: Callee, tensors: tuple[Any, ...], /) -> Outcome: ...
def note_call_in_tensorflow(entry: int, has_begun: bool, /) -> None: ...
def lines_of_threads() -> dict[int, list[tuple[CodeType, int]]]:
    """For each thread, the code and the line of each frame, the innermost first."""
