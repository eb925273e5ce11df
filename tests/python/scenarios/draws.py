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
    "spectrum",
    "solve_again",
    "quantise",
    "special",
    "warp",
    "random",
    "denormal",
    "denormal",
]
STEPS_WITH_A_BODY = ["loop", "branch", "case", "lists", "list_in_branch", "map_rows", "scan", "gradient"]
STEPS_WITH_A_BODY += ["outside", "elsewhere", "nested_function", "loop", "branch", "chunks", "guarded_loop"]
CALLERS = ["function", "session", "dataset", "threads", "direct", "exported"]
SOURCES = ["fresh", "refilled", "earlier_result", "twice"]
CHANGES = ["assign", "assign_add", "assign_refilled", "refill", "scatter", "scatter_nd", "slice", "optimizer"]
CHANGES += [
    "adopt_a_slice",
    "assign_refilled",
    "refill",
    "share",
    "write_shared",
    "write_shared",
    "default",
    "default",
    "fork",
]
EFFECTS = [None, None, None, "print", "insert"]
LONG_CALLS = ["writes", "reads", "refills", "seeds", "forks", "grows"]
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
    """The defaults are those of a plain `enable()`."""

    level: int | None = None
    min_cluster_size: int | None = None
    is_lazy: bool = True
    is_deterministic: bool = False
    has_warm_cache: bool = False
    needs_the_executor: bool = False

    def changed(self):
        """The arguments for `enable`."""
        flags = {"auto_jit": self.level, "min_cluster_size": self.min_cluster_size}
        flags["enable_lazy_compilation"] = None if self.is_lazy else False
        flags["direct_calls"] = False if self.needs_the_executor else None
        return {name: value for name, value in flags.items() if value is not None}


@dataclasses.dataclass(frozen=True)
class Scenario:
    steps: tuple[Step, ...]
    actions: tuple[Call | Change, ...]
    caller: str = "function"
    width: int = 16
    flags: Flags = Flags()
    effect: str | None = None  # It follows the steps, and an op that may fail follows it.
    has_signature: bool = True  # Only a function and a direct call can do without.

    def holds(self, *kinds):
        return any(step.holds(*kinds) for step in self.steps)


@dataclasses.dataclass(frozen=True)
class LongCall:
    kind: str
    steps: tuple[Step, ...]  # The body of its loop.
    choice: int = 0
    caller: str = "function"
    width: int = 16
    flags: Flags = Flags()


@dataclasses.dataclass
class Outcome:
    finding: str | None = None
    calls: int = 0
    compiled_calls: int = 0
    # Memory that earlier scenarios have freed may hide what TensorFlow takes, so a new process must confirm it.
    needs_a_fresh_process: bool = False


def tuples_of(items, least, most):
    return st.lists(items, min_size=least, max_size=most).map(tuple)


def scenarios(seed, only_exports=False):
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

    # Two seeds in three have the default flags, as users do.
    seldom = st.sampled_from([False, False, False, True])
    levels, sizes = st.sampled_from([2, 1]), st.sampled_from([1, 4, None])
    flags = st.builds(Flags, levels, sizes, st.booleans(), seldom, seldom, st.booleans())
    flags = flags if seed % 3 == 2 else st.just(Flags())
    widths = some_of([16, 5, 128, 128], 2, 4)
    if seed % 7 == 3 and not only_exports:
        callers = some_of(["function", "direct", "direct"], 2, 3)
        return st.builds(LongCall, some_of(LONG_CALLS, 3, 6), steps(0, 2), st.integers(0, 5), callers, widths, flags)

    call = st.builds(
        Call,
        st.sampled_from(
            [
                "usual",
                "usual",
                "any" if only_exports else "usual",
                "any",
                "other",
                "one",
                "zero",
                "many_rows",
                "many_steps",
            ]
        ),
        some_of(SOURCES, 1, 4),
        # What follows from a weight is kept from the third call, and the speed check tries TensorFlow after the 20th.
        some_of([1, 2, 4, 4, 30], 2, 5),
        st.frozensets(st.integers(0, RESULTS - 1), min_size=1),
    )
    rounds = st.tuples(tuples_of(st.builds(Change, some_of(CHANGES, 2, 5)), 0, 2), call)
    actions = tuples_of(rounds, 2, 5).map(lambda drawn: tuple(a for changes, call in drawn for a in (*changes, call)))
    callers, effects = some_of([*CALLERS, "direct"], 2, 5), some_of(EFFECTS, 1, 3)
    callers = st.just("exported") if only_exports else callers
    return st.builds(
        Scenario, steps(2, 5), actions, callers, widths, flags, effects, some_of([True, True, False], 1, 3)
    )
