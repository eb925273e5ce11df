"""Looks on at the calls of a function, and changes neither their results nor their tracebacks."""

import functools
from collections.abc import Callable
from typing import Any

# It gets the arguments of a call that is about to begin. What it returns gets the result, or None after an error.
Observer = Callable[..., Callable[[Any], None] | None]

failures: dict[str, str] = {}  # For each function whose observer has failed, the first error.


def observe(owner: Any, name: str, observer: Observer) -> None:
    original = getattr(owner, name, None)
    if original is None:
        failures[name] = "this version of TensorFlow lacks it"
        return

    @functools.wraps(original)
    def observed(*args: Any, **kwargs: Any) -> Any:
        finish = result = None
        try:
            finish = observer(*args, **kwargs)
        except Exception as error:
            failures.setdefault(name, repr(error))
        try:
            result = original(*args, **kwargs)
            return result
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        finally:
            try:
                if finish is not None:
                    finish(result)
            except Exception as error:
                failures.setdefault(name, repr(error))

    setattr(owner, name, observed)
