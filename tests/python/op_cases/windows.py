from op_cases import case


@case("MaxPool")
@case("AvgPool", epsilons=16)
def pool(draw):
    images = draw.ordinary(2, draw.small() + 4, draw.small() + 5, 19)
    yield images, [1, 3, 3, 1], [1, 2, 2, 1], "SAME"
    yield images, [1, 5, 4, 1], [1, 1, 3, 1], "SAME"
    yield draw.ordinary(1, draw.small(), draw.tail(), 1), [1, 2, 2, 1], [1, 2, 2, 1], "VALID"
    yield draw.ordinary(0, 4, 4, 3), [1, 2, 2, 1], [1, 1, 1, 1], "VALID"
    if draw.op == "MaxPool":
        yield images, [1, 3, 2, 1], [1, 1, 2, 1], "EXPLICIT", [0, 0, 2, 1, 0, 1, 0, 0]


@case("LRN", epsilons=32)
def local_response_normalization(draw):
    for radius, beta in ((2, 0.5), (5, 0.75), (1, 1.0)):
        yield draw.ordinary(2, 1, draw.small(), draw.tail()), radius, 1.5, 0.1, beta
    yield (draw.ordinary(2, 3),)
