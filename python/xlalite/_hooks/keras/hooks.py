"""Replaces attributes of Keras's classes and modules, and puts them back."""

import functools
from collections.abc import Callable
from typing import Any

_MISSING = object()
_replaced: dict[tuple[Any, str], tuple[Any, Any]] = {}  # What each owner had itself, and what it got.


def add(owner: Any, name: str, make: Callable[[Any], Any]) -> None:
    """`make` gets the attribute as it is, and gives its replacement."""
    if (owner, name) not in _replaced:
        own, replacement = vars(owner).get(name, _MISSING), make(getattr(owner, name))
        _replaced[owner, name] = own, replacement
        setattr(owner, name, replacement)


def remove_all() -> None:
    """A hook that someone else has replaced or wrapped since is left to them."""
    while _replaced:
        (owner, name), (own, replacement) = _replaced.popitem()
        if vars(owner).get(name) is replacement:
            delattr(owner, name) if own is _MISSING else setattr(owner, name, own)


def wrap(owner: Any, name: str, hook: Callable[..., Any]) -> None:
    """Replaces a function. `hook` gets that function, and then the arguments of each call."""

    def make(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def hooked(*args: Any, **kwargs: Any) -> Any:
            return hook(original, *args, **kwargs)

        return hooked

    add(owner, name, make)
