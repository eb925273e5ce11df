import numpy as np

import tensorflow as tf
from op_cases import case, int32

BANDS = [0, 1, -2, [-1, 1], [1, 2], [-2, -1], [0, 2], [-2, 0]]
ALIGNS = ["RIGHT_LEFT", "LEFT_RIGHT", "RIGHT_RIGHT", "LEFT_LEFT"]


def bands(draw):
    """Matrices, with the diagonals that are asked of them and the attributes for those."""
    for place, k in enumerate(BANDS):
        shape = [(draw.small(), 4, 6), (6, 3), (2, 1, 4, 4)][place % 3]
        # As an input, since TensorFlow infers wrong shapes from a constant and open sizes.
        yield draw.special(*shape), int32(k), {"align": ALIGNS[place % 4]} if draw.op.endswith("V3") else {}


def diagonals_of(x, k, attributes):
    return tf.linalg.diag_part(x, k=k, align=attributes.get("align", "LEFT_LEFT")).numpy()


@case("MatrixDiagPartV2", "MatrixDiagPartV3")
def take_diagonals(draw):
    for x, k, attributes in bands(draw):
        yield {"input": x, "k": k, "padding_value": draw.ordinary(), **attributes}
    yield draw.ordinary(2, 0, 3), 0, draw.ordinary()
    yield draw.ordinary(2, 2), int32(2), draw.ordinary()
    yield draw.ordinary(3, 3), int32([1, 0]), draw.ordinary()


def with_open_ranks(op):
    """With open sizes, TensorFlow infers a wrong rank for a band."""

    def apply(input, diagonal, k, **attributes):
        x, diagonal = (tf.raw_ops.PlaceholderWithDefault(input=t, shape=None) for t in (input, diagonal))
        return op(input=x, diagonal=diagonal, k=k, **attributes)

    return apply


@case("MatrixSetDiagV2", apply=with_open_ranks(tf.raw_ops.MatrixSetDiagV2))
@case("MatrixSetDiagV3", apply=with_open_ranks(tf.raw_ops.MatrixSetDiagV3))
def set_diagonals(draw):
    for x, k, attributes in bands(draw):
        yield {"input": x, "diagonal": draw.ordinary(*diagonals_of(x, k, attributes).shape), "k": k, **attributes}
    yield draw.ordinary(3, 3), draw.ordinary(2), 0


@case("MatrixDiagV2", "MatrixDiagV3")
def from_diagonals(draw):
    for place, (x, k, attributes) in enumerate(bands(draw)):
        rows, columns = [x.shape[-2:], (-1, -1), (x.shape[-2], -1), (-1, x.shape[-1])][place % 4]
        sizes = {"num_rows": rows, "num_cols": columns, "padding_value": draw.ordinary()}
        yield {"diagonal": diagonals_of(x, k, attributes), "k": k, **sizes, **attributes}
    yield draw.ordinary(3), 0, int32(5), int32(5), draw.ordinary()
    yield draw.ordinary(2, 3), [-1, 1], -1, -1, draw.ordinary()


@case("MatrixDiag", "MatrixDiagPart", "Diag")
def main_diagonals(draw):
    yield (draw.special(draw.small(), 5),)
    yield (draw.ordinary(2, 3, draw.small()),)
    yield (draw.ordinary(),)


@case("MatrixSetDiag")
def set_main_diagonal(draw):
    yield draw.special(2, 3, draw.tail()), draw.special(2, 3)
    yield draw.ordinary(3, 3), draw.ordinary(2)


@case("MatrixBandPart")
def band_part(draw):
    yield draw.special(draw.small(), 5, draw.tail()), -1, 0
    yield draw.special(6, 4), int32(draw.round), int32(-1)
    yield draw.ordinary(2, 0, 3), 0, 1
    yield draw.ordinary(3, 3), int32(4), int32(0)


@case("Roll")
def roll(draw):
    yield draw.special(draw.small(), draw.tail()), -1, 1
    yield draw.ordinary(5, 3, draw.tail()), int32([7 + draw.round, -2, 1]), [0, -1, 0]
    yield draw.ordinary(0, 3), [1], [0]
    yield draw.ordinary(3), 1, int32(1)


def regular(draw, *batch, order):
    """Far from singular, with the large elements anywhere, so that rows are exchanged."""
    x = draw.ordinary(*batch, order, order, low=-1, high=1) + 2 * order * np.eye(order, dtype=draw.dtype.as_numpy_dtype)
    return x[..., draw.random.permutation(order), :] / order


def definite(draw, *batch, order):
    x = regular(draw, *batch, order=order)
    return np.tril(x @ x.swapaxes(-1, -2).conj()) + np.triu(np.full_like(x, np.nan), 1)


@case("Cholesky", epsilons=16)
def cholesky(draw):
    for batch, order in (
        ((), 1),
        ((draw.tail(),), 4),
        ((2, draw.small()), 3),
        ((2,), 12),
        ((2,), 20),
        ((), 75),
        ((0,), 3),
    ):
        yield (definite(draw, *batch, order=order),)
    yield (draw.ordinary(2, 3),)


@case("MatrixInverse", "MatrixDeterminant", "LogMatrixDeterminant", epsilons=64)
def whole_matrices(draw):
    for batch, order in (((), 1), ((draw.tail(),), 4), ((2, draw.small()), 2), ((2,), 7), ((), 10)):
        x = regular(draw, *batch, order=order)
        yield (x, order == 4) if draw.op == "MatrixInverse" else (x,)
    yield (draw.ordinary(2, 3),)


@case("MatrixSolve", epsilons=64)
def solve(draw):
    yield regular(draw, draw.tail(), order=3), draw.ordinary(draw.tail(), 3, 1)
    yield regular(draw, order=5), draw.ordinary(5, draw.tail()), True
    yield regular(draw, order=9), draw.ordinary(9, 2)
    yield np.ones((2, 2), draw.dtype.as_numpy_dtype), draw.ordinary(2, 1)
    yield regular(draw, 1, order=2), draw.ordinary(3, 2, 1)


@case("MatrixTriangularSolve", epsilons=64)
def triangular_solve(draw):
    def lower(*batch, order):
        return definite(draw, *batch, order=order)

    yield lower(draw.tail(), order=4), draw.ordinary(draw.tail(), 4, 1)
    yield lower(order=3), draw.ordinary(draw.small(), 3, draw.tail()), True, True
    yield lower(2, 1, order=5).swapaxes(-1, -2), draw.ordinary(3, 5, 2), False
    yield lower(order=2).T, draw.ordinary(2, 2), False, True
    yield lower(order=17), draw.ordinary(17, 3)
    yield lower(2, order=50), draw.ordinary(50, draw.tail()), True, True
    yield lower(order=150).T, draw.ordinary(150, 1), False
    yield lower(order=3), draw.ordinary(2, 1)


@case("MatrixSolveLs", epsilons=256)
def least_squares(draw):
    def call(*batch, rows, columns, penalty=0.0):
        a = regular(draw, *batch, order=max(rows, columns))
        a = a[..., :columns] if rows >= columns else a[..., :rows, :]
        return a, draw.ordinary(*batch, rows, 2), np.array(penalty)

    yield call(draw.small(), rows=draw.tail(), columns=4)
    yield call(rows=3, columns=9, penalty=0.5)
    yield call(2, rows=40, columns=20, penalty=0.1)
    yield call(rows=3, columns=2, penalty=-1.0)
    yield np.zeros((3, 2), draw.dtype.as_numpy_dtype), draw.ordinary(3, 1), np.array(0.0)


def diagonals(draw, *batch, order):
    return draw.ordinary(*batch, 3, order, low=-1, high=1) + np.array([[0], [4], [0]], draw.dtype.as_numpy_dtype)


@case("TridiagonalSolve", epsilons=64)
def tridiagonal_solve(draw):
    for pivots in (False, True):
        for batch, order, columns in (
            ((draw.small() + 9,), draw.tail(), 1),
            ((2, 2), 2, 3),
            ((), 1, 1),
            ((), 9, 7),
            ((0,), 3, 1),
        ):
            yield diagonals(draw, *batch, order=order), draw.ordinary(*batch, order, columns), pivots
        singular = diagonals(draw, 11, order=5)
        singular[3, :, 2] = singular[10, :, 0] = singular[10, 2, 1] = 0
        yield singular, draw.ordinary(11, 5, 1), pivots
    swapping = diagonals(draw, 9, order=4)
    swapping[:, 0], swapping[:, 1], swapping[:, 2] = swapping[:, 1] + 1, swapping[:, 0].copy(), swapping[:, 1] - 1
    yield swapping, draw.ordinary(9, 4, 2)
    yield diagonals(draw, 2, order=4), draw.ordinary(2, 3, 1)


@case("TridiagonalMatMul", epsilons=16)
def tridiagonal_product(draw):
    for batch, order, columns in (((draw.small(),), draw.tail(), 1), ((), 3, draw.tail()), ((2, 1), 1, 2)):
        upper, main, lower = draw.ordinary(3, *batch, 1, order)
        upper[..., -1] = lower[..., 0] = np.nan
        yield upper, main, lower, draw.ordinary(*batch, order, columns)
    yield *draw.ordinary(3, 1, 4), draw.ordinary(3, 1)
