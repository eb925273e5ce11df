"""TensorFlow graphs as their users write them, for compare.py.

WORKLOADS maps a name to a group and a function. That builds the model and returns `(fn, calls)`: a plain Python function
of tensors, and the argument tuples of one pass. The caller seeds the random state, so every engine sees the same weights
and inputs.
"""

from . import fusion, models, guard, generation, kernels, libraries, loops, patterns, science
from . import data, more_models, odd_shapes, tutorials, user_loops
from .common import WORKLOADS, signature_of
