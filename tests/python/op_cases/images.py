import numpy as np

import tensorflow as tf
from op_cases import case, int32


@case("ResizeBicubic", "ResizeBilinear", "ResizeNearestNeighbor")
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


@case("CropAndResize", epsilons=2)
def crop_and_resize(draw):
    def boxes(count):
        return draw.ordinary(count, 4, dtype=tf.float32, low=-0.2, high=1.2)

    count, exact = draw.small() + 3, np.float32([[0, 0, 1, 1], [1, 0.25, 0, 0.75]])
    yield draw.ordinary(2, 9, 7, draw.tail()), boxes(count), draw.indices(2, count), [5, 4]
    yield draw.ordinary(1, 9, 5, 3), boxes(count), draw.indices(1, count), int32([1, 6 + draw.round]), "bilinear", 2.5
    yield draw.ordinary(2, 5, 5, 1), exact, int32([1, 0]), [9, 9], "nearest"
    yield draw.ordinary(1, 3, 3, 2), boxes(0), int32([]), [2, 2]
    yield draw.ordinary(1, 3, 3, 2), exact, int32([0, 1]), [2, 2]
