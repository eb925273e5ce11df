import tensorflow as tf
from op_cases import case

SUMS = {"epsilons": 64, "sums_in_f32": True}


def factor(draw, *shape):
    return draw.ordinary(*shape, low=-1, high=1)


@case("MatMul", **SUMS)
def matrix_product(draw):
    n, k, m = draw.small() + 9, draw.tail(), draw.tail() + 30
    for flips_a in (False, True):
        for flips_b in (False, True):
            a, b = factor(draw, n, k), factor(draw, k, m)
            yield a.T if flips_a else a, b.T if flips_b else b, flips_a, flips_b
    for rows, depth, columns in ((1, k, m), (n, k, 1), (n, 3, m), (n, 0, m), (0, k, m)):
        yield factor(draw, rows, depth), factor(draw, depth, columns)
    yield factor(draw, n, k), factor(draw, k + 1, m)
    yield factor(draw, k), factor(draw, k, m)


def product_of_any_type(x, **more):
    return tf.raw_ops.BatchMatMulV3(x=x, Tout=tf.int32 if x.dtype in (tf.int8, tf.uint8) else x.dtype, **more)


@case("BatchMatMul", "BatchMatMulV2", **SUMS)
@case("BatchMatMulV3", apply=product_of_any_type, **SUMS)
def batch_product(draw):
    batch, n, k = draw.small(), draw.small() + 5, draw.tail()
    yield {"x": factor(draw, batch, n, k), "y": factor(draw, batch, k, 19)}
    yield {"x": factor(draw, 2, 1, k, n), "y": factor(draw, 2, 1, 19, k), "adj_x": True, "adj_y": True}
    yield {"x": factor(draw, batch, 1, n, k), "y": factor(draw, 3, k, 19)}
    yield {"x": factor(draw, batch, n, k), "y": factor(draw, k, 19)}
    yield {"x": factor(draw, 2, n, k), "y": factor(draw, 3, k, 19)}


@case("Einsum", **SUMS)
def einsum(draw):
    sizes = {"a": draw.small(), "b": draw.small() + 5, "c": draw.tail(), "d": 3, "e": 18, "f": 2}
    equations = [
        "abc,cde->abde",
        "abde,acde->adcb",
        "adcb,abde->acde",
        "bc,ec->eb",
        "af,e->ae",
        "aad->da",
        "ac->",
        "c,c->",
    ]
    for equation in equations:
        operands = equation.split("->")[0].split(",")
        yield [factor(draw, *map(sizes.get, labels)) for labels in operands], equation
    yield [factor(draw, 2, 1, 7, draw.tail()), factor(draw, 3, draw.tail(), 9)], "...ij,...jk->...ik"
    yield [factor(draw, draw.small(), 2), factor(draw, 0)], "af,e->ae"
    yield [factor(draw, 2, 3), factor(draw, 4, 5)], "ij,jk->ik"
