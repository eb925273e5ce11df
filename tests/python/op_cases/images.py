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
