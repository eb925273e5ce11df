"""Turns what a user gives for an input of a model into an array of that input's type."""

from typing import Any


def numpy_type(name: str) -> Any:
    import numpy as np

    if name == "bfloat16":  # NumPy lacks it.
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(object if name == "string" else name)


def as_bytes(value: Any, name: str) -> Any:
    """An array of bytes objects. Text is encoded as UTF-8."""
    import numpy as np

    # A list must not pass through NumPy's own types of strings, which drop zeros at the end.
    array = np.array(value.numpy() if hasattr(value, "numpy") else value, object, order="C")
    items = array.reshape(-1)
    for place, item in enumerate(items):
        if isinstance(item, str):
            items[place] = item.encode()
        elif not isinstance(item, bytes):
            raise ValueError(f"the input {name!r} takes strings, and cannot take values of type {type(item).__name__}")
    return array


def converted(value: Any, dtype: Any, name: str, role: str = "input") -> Any:
    """A dense array. Floats may be rounded, but an integer or a bool must keep its value."""
    import numpy as np

    array = np.asarray(value, order="C")
    if array.dtype == dtype:
        return array
    if dtype == np.uint64 and array.dtype == np.float64 and isinstance(value, list | tuple):
        # NumPy makes floats of a list that has integers on both sides of 2^63.
        exact = np.array(value, object)
        if all(isinstance(number, int) and number >= 0 for number in exact.flat):
            return exact.astype(dtype)
    # The kind of bfloat16 is V, which is also that of records.
    is_real = array.dtype.kind in "biuf" or array.dtype.name == "bfloat16"
    if not is_real and not array.dtype.kind == dtype.kind == "c":
        raise ValueError(f"the {role} {name!r} is of type {dtype}, and cannot take values of type {array.dtype}")
    with np.errstate(invalid="ignore"):
        result = array.astype(dtype)
    if dtype.kind in "biu" and not np.array_equal(result, array):
        raise ValueError(f"the {role} {name!r} is of type {dtype}, which cannot hold {array[result != array].flat[0]}")
    return result
