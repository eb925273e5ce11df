import numpy as np

import tensorflow as tf
from op_cases import IS_ARM, case, int32


@case("ResizeBicubic", "ResizeBilinear", "ResizeNearestNeighbor", epsilons=64 if IS_ARM else 0)
def resize(draw):
    yield draw.ordinary(2, draw.small(), 7, 3), [9, 20], False, True
    yield draw.ordinary(1, 3, draw.tail(), 11), int32([5, 6 + draw.round]), True
    yield draw.special(1, 14, draw.small(), 1), [1, 21]
    yield draw.special(1, 3, 4, 2), [3, 4]
    yield draw.ordinary(0, 3, 4, 2), [2, 2]
    yield draw.ordinary(1, 3, 4, 2), int32([0, 2])
    yield draw.ordinary(1, 3, 4, 2), [2, 2], True, True


@case("ResizeArea", epsilons=16)
def resize_area(draw):
    yield draw.ordinary(2, draw.small(), 7, 3), [9, 20]
    yield draw.ordinary(1, 3, draw.tail(), 11), int32([1, 6 + draw.round]), True
    yield draw.ordinary(1, 3, 4, 0), [2, 2]


@case("ResizeBicubicGrad", "ResizeBilinearGrad", "ResizeNearestNeighborGrad", epsilons=64, sums_in_f32=True)
def resize_gradient(draw):
    def call(batch, before, after, channels, *modes):
        if "Nearest" in draw.op:
            return draw.ordinary(batch, *after, channels), int32(before), *modes
        return draw.ordinary(batch, *after, channels, dtype=tf.float32), draw.ordinary(batch, *before, channels), *modes

    yield call(2, (draw.small(), 7), (9, 14), draw.tail(), False, True)
    yield call(1, (3, draw.tail()), (5, 6 + draw.round), 3, True)
    yield call(1, (1, 4), (6, 1), 1, True)
    yield call(draw.small(), (14, 5), (14, 21), 2)
    yield call(1, (90, 40), (7, 333), 1, False, True)
    yield call(0, (3, 4), (2, 2), 2)


@case("ImageProjectiveTransformV2", "ImageProjectiveTransformV3", epsilons=1024 if IS_ARM else 0)
def projective_transform(draw):
    def call(images, count, size, *modes):
        transforms = draw.ordinary(count, 8, dtype=tf.float32, low=-2, high=2) * np.float32(
            [1, 1, 9, 1, 1, 9, 0.02, 0.02]
        )
        if size[0] == 4:  # Whole and half places, and a row at the horizon.
            transforms = np.float32([[1, 0, -2.5, 0.5, 1, -1, 0, -0.5]])
        return images, transforms, size, *([np.array(3, np.float32)] if draw.op.endswith("3") else []), *modes

    batch = draw.small()
    for mode in ("CONSTANT", "NEAREST", "REFLECT", "WRAP"):
        yield call(draw.ordinary(batch, 7, draw.tail(), 3), batch, [9, 21], "BILINEAR", mode)
        yield call(draw.ordinary(batch, 1, 5, 1), 1, int32([3, 17 + draw.round]), "NEAREST", mode)
    yield call(draw.ordinary(2, 5, 5, 2), 1, [4, 4], "NEAREST", "CONSTANT")
    yield call(draw.ordinary(2, 5, 5, 2), 3, [2, 2], "NEAREST")
    yield call(draw.ordinary(2, 5, 5, 2), 2, int32([0, 2]), "NEAREST")


@case("CropAndResize", epsilons=64 if IS_ARM else 2)
def crop_and_resize(draw):
    def boxes(count):
        return draw.ordinary(count, 4, dtype=tf.float32, low=-0.2, high=1.2)

    count, exact = draw.small() + 3, np.float32([[0, 0, 1, 1], [1, 0.25, 0, 0.75]])
    yield draw.ordinary(2, 9, 7, draw.tail()), boxes(count), draw.indices(2, count), [5, 4]
    yield draw.ordinary(1, 9, 5, 3), boxes(count), draw.indices(1, count), int32([1, 6 + draw.round]), "bilinear", 2.5
    yield draw.ordinary(2, 5, 5, 1), exact, int32([1, 0]), [9, 9], "nearest"
    yield draw.ordinary(1, 3, 3, 2), boxes(0), int32([]), [2, 2]
    yield draw.ordinary(1, 3, 3, 2), exact, int32([0, 1]), [2, 2]


def colours(draw, *shape):
    return draw.ordinary(*shape, 3, low=-0.1, high=1.1)


# Greys, ties between two channels, and hues on both sides of red.
EDGE_COLOURS = np.float32(
    [[[0, 0, 0], [1, 1, 1], [1, 1, 0], [0, 1, 1], [1, 0, 1], [1, 0, 1e-9], [1, 1e-9, 0], [-1, -1, -2]]]
)


@case("AdjustHue", "AdjustSaturation", epsilons=16)
def adjust_colours(draw):
    yield colours(draw, draw.small(), draw.tail()), np.array(0.7, np.float32)
    yield colours(draw, 2, 9, draw.tail()), np.array(-1, np.float32)
    yield EDGE_COLOURS, np.array(1, np.float32)
    for far in (-7.3, 41.5):
        yield colours(draw, 2, draw.tail()), np.array(far, np.float32)
    if not IS_ARM:
        yield np.float32([[[np.nan, 0, 1], [0, np.nan, 1], [1, 0, np.nan], [np.inf, 0, 1], [1, -np.inf, 0]]]), 0.3
    yield colours(draw, 0, 2), 0.5
    yield colours(draw, 4), 0.5
    yield draw.ordinary(2, 2, 4), 0.5
    yield colours(draw, 2, 2), np.float32([0.5])


@case("AdjustContrastv2", epsilons=8)
def adjust_contrast(draw):
    yield colours(draw, draw.small(), draw.tail()), np.array(1.3, np.float32)
    yield draw.ordinary(2, 3, 17, 9, draw.small()), 0.4
    yield draw.ordinary(2, 0, 3), 0.4
    yield colours(draw, 4), 0.5


@case("HSVToRGB", "RGBToHSV", epsilons=8)
def colour_spaces(draw):
    image = colours(draw, draw.small(), draw.tail())
    yield (image,)
    yield (colours(draw),)
    yield (EDGE_COLOURS.astype(image.dtype),)
    yield (draw.ordinary(5, 2),)
