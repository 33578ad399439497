"""Standardizes the columns of a matrix with numpy."""

import numpy

matrix = numpy.random.default_rng(0).random((500, 25_000))
scaled = (matrix - matrix.mean(axis=0)) / matrix.std(axis=0)
print(*scaled[0], sep="\n", flush=True)
