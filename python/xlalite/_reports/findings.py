"""What explain() found. Times are in seconds."""

import dataclasses

from xlalite._reports.sources import Source

# The parts of a call. The last two hold no op.
FORWARD, GRADIENT, OPTIMIZER, RUNTIME, EXECUTOR = "forward", "gradient", "optimizer", "runtime", "executor"


@dataclasses.dataclass(frozen=True)
class Layer:
    """A layer, a model, a loss or an optimizer of Keras."""

    name: str  # With those of the layers that call it, as in "encoder/attention/query".
    type: str
    source: Source | None  # The line that made it.


@dataclasses.dataclass(frozen=True)
class LayerTime:
    """One part of a layer's time in a call, without that of the layers that it calls."""

    layer: Layer | None  # None for the ops outside every layer, the runtime and the executor.
    part: str
    seconds: float
    shared_seconds: float  # How much of `seconds` is an estimated share of kernels that also work for others.
    plain_seconds: float | None


@dataclasses.dataclass(frozen=True)
class Op:
    name: str
    type: str
    inputs: tuple[str, ...]
    cluster: int | None
    reason: str  # Why it is in no cluster.
    seconds: float | None  # In TensorFlow, for one call of the function.
    source: Source | None
    body: tuple[str, ...] = ()  # The types of the ops in a loop or a branch.
    layer: Layer | None = None
    part: str = FORWARD


@dataclasses.dataclass(frozen=True)
class Blocker:
    """An op that TensorFlow's own kernel runs, outside every cluster or as a host call inside one."""

    name: str
    type: str
    reason: str
    seconds: float  # For one call of the function.
    source: Source | None
    cluster: int | None
    layer: Layer | None = None


@dataclasses.dataclass(frozen=True)
class Kernel:
    description: str
    seconds: float
    ops: tuple[str, ...] = ()  # The costliest in plain TensorFlow first. Cheap ones that it has absorbed are missing.
    source: Source | None = None  # Of the first op.


@dataclasses.dataclass(frozen=True)
class Cluster:
    name: str
    ops: tuple[str, ...]
    kernels: tuple[Kernel, ...]
    seconds: float | None  # For one call of the function, which may run the cluster many times.
    plain_seconds: float | None  # The same for its ops in plain TensorFlow.
    compile_seconds: float
    hand_backs: tuple[str, ...]  # Why TensorFlow ran it, where it did.


@dataclasses.dataclass(frozen=True)
class Phase:
    name: str
    seconds: float


@dataclasses.dataclass(frozen=True)
class Cut:
    """An edge between two supported ops that are not in one cluster."""

    producer: str
    consumer: str
    reason: str


@dataclasses.dataclass(frozen=True, repr=False)
class Findings:
    function: str
    seconds: float
    plain_seconds: float
    clusters: tuple[Cluster, ...]
    ops: tuple[Op, ...]  # Each after its inputs, but for the back edges of loops.
    cuts: tuple[Cut, ...]
    refusal: str  # Why the whole graph stayed with TensorFlow, if it did.
    blockers: tuple[Blocker, ...] = ()  # The costliest first.
    is_eager: bool = False  # The function is no tf.function, so only this report has made a graph of it.
    setup_phases: tuple[Phase, ...] = ()  # What xlalite adds to the first call.
    compile_phases: tuple[Phase, ...] = ()  # Of all clusters, in the background.
    unhooked: tuple[str, ...] = ()  # For each hook that has stayed out of Keras in this process, a sentence on why.
    layers: tuple[LayerTime, ...] = ()  # The costliest first. They add up to the call, if it has any layer.

    @property
    def other_seconds(self) -> float:
        """What a call takes beyond its clusters and the ops outside: Python, and TensorFlow's executor."""
        counted = [*(cluster.seconds for cluster in self.clusters), *(op.seconds for op in self.left)]
        return max(self.seconds - sum(seconds or 0 for seconds in counted), 0)

    @property
    def left(self) -> list[Op]:
        """The ops outside every cluster, the costliest first."""
        return sorted((op for op in self.ops if op.cluster is None), key=lambda op: -(op.seconds or 0))
