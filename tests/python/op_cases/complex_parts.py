from op_cases import case


@case("Conj")
def conjugate(draw):
    for shape in draw.shapes():
        yield (draw.special(*shape),)


@case("Angle", "ComplexAbs", epsilons=4)
@case("Imag", "Real")
def real_results(draw):
    for shape in draw.shapes():
        yield draw.special(*shape), draw.dtype.real_dtype


@case("Complex")
def from_parts(draw):
    part = draw.dtype.real_dtype
    yield draw.special(3, draw.tail(), dtype=part), draw.special(3, draw.tail(), dtype=part), draw.dtype
    yield draw.ordinary(dtype=part), draw.ordinary(2, draw.small(), dtype=part), draw.dtype
