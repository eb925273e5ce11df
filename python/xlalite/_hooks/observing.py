"""Looks on at the calls of a function, and changes neither their results nor their tracebacks."""

import functools
import signal
import traceback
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
            _note_failure(name, error)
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
                _note_failure(name, error)

    setattr(owner, name, observed)


def _note_failure(name: str, error: Exception) -> None:
    """A signal's handler may run inside an observer. What it raises, such as a timeout, belongs to the script."""
    handlers = [getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()]
    if any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__)):
        raise error
    failures.setdefault(name, repr(error))
