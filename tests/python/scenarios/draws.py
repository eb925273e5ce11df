"""Scenarios as plain data, and how Hypothesis draws them. The first choice of each kind is the plainest."""

import dataclasses
import random

from hypothesis import strategies as st

# What each kind does is in `graphs` and `callers`, under the same name.
SIMPLE_STEPS = ["add", "multiply", "maximum", "rotate", "row_sum", "column_sum", "cumulate", "product", "top_product"]
SIMPLE_STEPS += ["gather", "divide", "part", "read", "write", "unsupported", "random", "product", "write"]
SIMPLE_STEPS += [
    "complex_product",
    "masked",
    "asserted",
    "looked_up",
    "rolled",
    "pooled",
    "solved",
    "prefixes",
    "random",
]
STEPS_WITH_A_BODY = ["loop", "branch", "case", "lists", "list_in_branch", "map_rows", "scan", "gradient"]
STEPS_WITH_A_BODY += ["outside", "elsewhere", "nested_function", "loop", "branch"]
CALLERS = ["function", "session", "dataset", "threads", "direct", "exported"]
SOURCES = ["fresh", "refilled", "earlier_result", "twice"]
CHANGES = ["assign", "assign_add", "assign_refilled", "refill", "scatter", "scatter_nd", "slice", "optimizer"]
CHANGES += ["adopt_a_slice", "assign_refilled"]
RESULTS = 3


@dataclasses.dataclass(frozen=True)
class Step:
    kind: str
    first: int = 0  # Operands, counted back from the latest tensor.
    second: int = 0
    choice: int = 0  # Among the variants of its kind.
    body: tuple["Step", ...] = ()

    def holds(self, *kinds):
        return self.kind in kinds or any(step.holds(*kinds) for step in self.body)

    def is_sparse(self):
        """Whether it gathers from the weight, or scatters into it."""
        is_own = (self.kind == "read" and self.choice % 3 == 2) or (self.kind == "write" and self.choice % 6 == 5)
        return is_own or any(step.is_sparse() for step in self.body)


@dataclasses.dataclass(frozen=True)
class Call:
    size: str = "usual"
    source: str = "fresh"
    times: int = 1
    fetches: frozenset[int] = frozenset(range(RESULTS))  # Only a session can ask for a part.


@dataclasses.dataclass(frozen=True)
class Change:
    kind: str


@dataclasses.dataclass(frozen=True)
class Flags:
    level: int = 2
    min_cluster_size: int | None = 1
    is_lazy: bool = False
    is_deterministic: bool = False
    has_warm_cache: bool = False


@dataclasses.dataclass(frozen=True)
class Scenario:
    steps: tuple[Step, ...]
    actions: tuple[Call | Change, ...]
    caller: str = "function"
    width: int = 16
    flags: Flags = Flags()

    def holds(self, *kinds):
        return any(step.holds(*kinds) for step in self.steps)


def tuples_of(items, least, most):
    return st.lists(items, min_size=least, max_size=most).map(tuple)


def scenarios(seed):
    """Each seed has a few of the kinds. They then meet each other often, and a common fault hides no rare one."""
    choose = random.Random(seed)

    def some_of(kinds, least, most):
        places = choose.sample(range(len(kinds)), choose.randint(least, most))
        return st.sampled_from([kinds[place] for place in sorted(places)])

    simple, with_a_body = some_of(SIMPLE_STEPS, 3, 9), some_of(STEPS_WITH_A_BODY, 1, 5)

    def steps(depth, most):
        operand, choice = st.integers(0, 3), st.integers(0, 11)
        step = st.builds(Step, simple, operand, operand, choice)
        if depth > 0:
            step |= st.builds(Step, with_a_body, operand, operand, choice, steps(depth - 1, 3))
        return tuples_of(step, 1, most)

    call = st.builds(
        Call,
        st.sampled_from(["usual", "usual", "usual", "other", "one", "zero", "many_rows", "many_steps"]),
        some_of(SOURCES, 1, 4),
        st.sampled_from([1, 2, 4]),  # What follows from a weight is kept from the third call.
        st.frozensets(st.integers(0, RESULTS - 1), min_size=1),
    )
    rounds = st.tuples(tuples_of(st.builds(Change, some_of(CHANGES, 2, 5)), 0, 2), call)
    actions = tuples_of(rounds, 2, 5).map(lambda drawn: tuple(a for changes, call in drawn for a in (*changes, call)))
    seldom = st.sampled_from([False, False, False, True])
    flags = st.builds(Flags, st.sampled_from([2, 1]), st.sampled_from([1, 4, None]), st.booleans(), seldom, seldom)
    return st.builds(Scenario, steps(2, 5), actions, st.sampled_from(CALLERS), st.sampled_from([16, 5, 128]), flags)
