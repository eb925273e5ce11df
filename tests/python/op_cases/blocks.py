from op_cases import case, int32


@case("SpaceToBatchND")
def space_to_batch(draw):
    yield draw.special(2, 2 * draw.small(), 5, draw.tail()), [2, 3], int32([[0, 2], [1, 0]])
    yield draw.special(1, 3 * draw.tail()), [3], [[0, 0]]
    yield draw.ordinary(1, 5, 1), [2], int32([[0, 0]])


@case("BatchToSpaceND")
def batch_to_space(draw):
    yield draw.special(12, draw.small(), 2, draw.tail()), [2, 3], int32([[0, 2], [1, 0]])
    yield draw.special(3, draw.tail()), [3], [[0, 0]]
    yield draw.ordinary(3, 5, 1), [2], int32([[0, 0]])


@case("SpaceToDepth", "DepthToSpace")
def depth(draw):
    yield draw.special(2, 2 * draw.small(), 6, 4 * draw.tail()), 2
    yield draw.special(1, 3, 3 * draw.tail(), 9), 3
    yield draw.ordinary(1, 3, 3, 3), 2


@case("ExtractImagePatches")
def image_patches(draw):
    def call(images, sizes, strides=(1, 1), rates=(1, 1), padding="VALID"):
        return images, [1, *sizes, 1], [1, *strides, 1], [1, *rates, 1], padding

    yield call(draw.special(2, 4 * draw.small(), draw.tail(), 3), (4, 4), (4, 4))
    yield call(draw.special(draw.small(), 5, 6 + draw.small(), draw.tail()), (2, 3), (1, 2), (3, 2), "SAME")
    yield call(draw.special(1, 7 + draw.small(), draw.tail(), 2), (3, 2), (2, 1), (2, 3))
    # Strides that skip cells, and a patch that is larger than the image.
    yield call(draw.special(1, draw.tail(), draw.small(), 1), (1, 6), (5, 1), padding="SAME")
    # Empty results. An image that is a little too short has no patches, and a shorter one is an error.
    yield call(draw.ordinary(0, 3, draw.small(), 2), (2, 2))
    yield call(draw.ordinary(2, 0, draw.small(), 2), (2, 2), padding="SAME")
    yield call(draw.ordinary(2, 3, draw.small(), 0), (2, 2))
    yield call(draw.ordinary(2, 3, draw.small(), 2), (4, 1))
    yield call(draw.ordinary(2, 2, draw.small(), 2), (4, 1))
    yield call(draw.ordinary(3, 3, 2), (2, 2))
    yield call(draw.ordinary(1, 3, 3, 2), (0, 2))
    yield call(draw.ordinary(1, 3, 3, 2), (2, 2), rates=(1, 0))
    yield draw.ordinary(2, 3, 3, 2), [2, 1, 1, 1], [1] * 4, [1] * 4, "VALID"
