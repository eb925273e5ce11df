import tensorflow as tf
from op_cases import IS_ARM, case

INTEGERS = (tf.int8, tf.uint16, tf.uint32, tf.int32, tf.int64)
FLOATS = (tf.half, tf.bfloat16, tf.float32, tf.float64)


@case("Cast")
def cast(draw):
    for to in (tf.bool, *INTEGERS, *FLOATS):
        is_narrow = draw.dtype.real_dtype.is_floating and to.is_integer and (to.size < 4 or to == tf.uint32)
        is_narrow |= IS_ARM and to == tf.int32 and draw.dtype.real_dtype == tf.float64
        yield draw.ordinary(draw.tail(), low=0, high=127) if is_narrow else draw.special(draw.tail()), to
    for to in (tf.complex64, tf.complex128):
        yield draw.special(draw.tail()), to
    for to in () if draw.dtype.is_complex else FLOATS:
        yield draw.special(draw.tail()), to, True


@case("Bitcast")
def bitcast(draw):
    for to in (tf.uint8, tf.int16, tf.int32, tf.uint64):
        parts = [to.size // draw.dtype.size] if to.size > draw.dtype.size else []
        yield draw.special(draw.tail(), *parts), to
    yield draw.ordinary(draw.small(), 3), tf.int64
