"""Finds the Keras layer that made an op, by matching the scopes in its name with the layers that are alive.

It goes by names because a function may have been traced long before the report, with xlalite off.
"""

import collections
import contextlib
import dataclasses
import gc
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from xlalite._reports.findings import FORWARD, GRADIENT, OPTIMIZER, Layer
from xlalite._reports.sources import Source
from xlalite._reports.trial import Subject

_GRADIENT_SCOPE = re.compile(r"gradient_tape|gradients(_\d+)?")
_SUM = re.compile(r"AddN(_\d+)?")  # A tape adds up the gradients of a tensor outside every scope.
_GRAPPLERS_PREFIX = re.compile(r"ArithmeticOptimizer/[A-Za-z]+_|ConstantFolding/")
_PACKAGES = ("keras", "tf_keras")

Scopes = dict[str, "Scopes"]  # The scopes inside each scope.
ByName = dict[str, list[Any]]


@dataclasses.dataclass(frozen=True)
class _Owner:
    """A layer, a loss or an optimizer, as one scope has called it."""

    made: Any
    path: tuple[str, ...]
    source: Source | None
    inner: ByName


class Layers:
    def __init__(self, subject: Subject, ops: Sequence[str]) -> None:
        """`ops` has the names of all ops that will be asked for."""
        self._sources = subject.sources
        self._variables = set(map(id, subject.variables))
        self._owners: dict[tuple[str, ...], _Owner] = {}
        self._forward_calls = self._sources.forward_calls()
        self._has_gradients = any(map(_is_in_gradient, ops))
        tree: Scopes = {}
        for op in ops:
            level = tree
            for scope in self._scopes_of(op):
                level = level.setdefault(scope, {})
        self._alive = _by_name(_keras_objects() if self._sources.scopes_in_keras else ())
        self._match(tree, (), None)
        models = {owner.path[0] for owner in self._owners.values() if len(owner.path) > 1}
        self._hidden_depth = int(len(models) == 1)  # The name of the only model would begin every row.

    def of(self, op: str) -> Layer | None:
        owner = self._owners.get(self._scopes_of(op))
        if owner is None:
            return None
        return Layer("/".join(owner.path[self._hidden_depth :] or owner.path), type(owner.made).__name__, owner.source)

    def part_of(self, op: str) -> str:
        if _is_in_gradient(self._placed(op)) or (self._has_gradients and _SUM.fullmatch(_own_name(op))):
            return GRADIENT
        owner = self._owners.get(self._scopes_of(op))
        return OPTIMIZER if owner and hasattr(owner.made, "apply_gradients") else FORWARD

    def label_of(self, op: str) -> str:
        """The op's layer, or else the op."""
        if layer := self.of(op):
            return f"gradient of {layer.name}" if self.part_of(op) == GRADIENT else layer.name
        return _own_name(op)

    def source_of(self, op: str) -> Source | None:
        """The op's own line is the better one only in a layer whose code is the user's."""
        own, owner = self._sources.of(op), self._owners.get(self._scopes_of(op))
        if owner is None:
            return own
        is_stock = type(owner.made).__module__.partition(".")[0] in _PACKAGES
        return (owner.source or own) if is_stock or self.part_of(op) == GRADIENT else (own or owner.source)

    def _placed(self, op: str) -> str:
        """The gradient of an inner tf.function, such as that of tf-keras's LSTM, is a call outside every scope."""
        for backward, forward in self._forward_calls.items():
            if f"{op}/".startswith(f"{backward}/"):
                return f"gradient_tape/{forward}{op.removeprefix(backward)}"
        return op

    def _scopes_of(self, op: str) -> tuple[str, ...]:
        """A gradient has the scopes of its op, behind one of its own."""
        return tuple(scope for scope in self._placed(op).split("/")[:-1] if not _GRADIENT_SCOPE.fullmatch(scope))

    def _match(self, tree: Scopes, above: tuple[str, ...], outer: _Owner | None) -> None:
        from xlalite._hooks.keras.layer_stacks import stack_of

        for scope in tree:
            owner = outer
            may_be_keras = outer is not None or scope in self._sources.scopes_in_keras
            made = self._opener(scope, tree, outer.inner if outer else self._alive) if may_be_keras else None
            if made is not None:
                source = self._sources.users_line(stack_of(made)) or (outer.source if outer else None)
                owner = _Owner(made, (*(outer.path if outer else ()), made.name), source, _inner(made))
            if owner is not None:
                self._owners[(*above, scope)] = owner
            self._match(tree[scope], (*above, scope), owner)

    def _opener(self, scope: str, siblings: Scopes, known: ByName) -> Any:
        """TensorFlow numbers a scope that is opened again, so `dense_1` may also be a second call of `dense`."""
        stem = _stem(scope)
        exact, renumbered = known.get(scope, []), known.get(stem, []) if stem != scope else []
        if len(exact) + len(renumbered) < 2:
            return next(iter([*exact, *renumbered]), None)
        inside = set(_all_scopes(siblings[scope]))
        # If `dense` has taken this scope, then `dense_1` has had to take one such as `dense_1_1`.
        is_displaced = any(_stem(other) == scope != other and other not in known for other in siblings)

        def fit(made: Any) -> tuple[bool, int, int]:
            names = _inner(made)
            matches = sum(2 if inner in names else _stem(inner) in names for inner in inside)
            # Older versions of Keras open each scope once before the call, and make no op in it.
            comes_again = stem not in siblings or _applications(made) > max(map(_applications, exact), default=0)
            rank = 1 if made.name == scope else 2 * (is_displaced and comes_again)
            return self._may_be_used(made), matches, rank

        return max([*exact, *renumbered], key=fit)

    def _may_be_used(self, made: Any) -> bool:
        """Whether the function has any of its variables, if it has some."""
        with contextlib.suppress(AttributeError, TypeError, ValueError):  # As for a model that is not built.
            variables = {id(getattr(variable, "_value", variable)) for variable in made.variables}
            return not variables or not variables.isdisjoint(self._variables)
        return False


def _own_name(op: str) -> str:
    """Without the calls around the op, and without the scopes of a loop that its body repeats."""
    *scopes, name = _GRAPPLERS_PREFIX.sub("", op).split("/")
    return "/".join([*dict.fromkeys(scope for scope in scopes if "PartitionedCall" not in scope), name])


def _is_in_gradient(op: str) -> bool:
    return any(map(_GRADIENT_SCOPE.fullmatch, op.split("/")[:-1]))


def _all_scopes(tree: Scopes) -> Iterator[str]:
    for scope, inside in tree.items():
        yield scope
        yield from _all_scopes(inside)


def _stem(scope: str) -> str:
    return re.sub(r"_\d+$", "", scope)


def _applications(layer: Any) -> int:
    """How often Functional and Sequential models call it."""
    return len(getattr(layer, "_inbound_nodes", ()))


def _inner(made: Any) -> ByName:
    with contextlib.suppress(AttributeError):  # It is no layer, or its __init__ has failed.
        return _by_name(made._flatten_layers(include_self=False))
    return {}


def _by_name(objects: Iterable[Any]) -> ByName:
    by_name = collections.defaultdict(list)
    for made in objects:
        if isinstance(name := getattr(made, "name", None), str):
            by_name[name].append(made)
    return dict(by_name)


def _keras_objects() -> list[Any]:
    """It asks each object only for its type, since a proxy could run any code in `isinstance`."""
    packages = filter(None, map(sys.modules.get, _PACKAGES))
    bases = {base for keras in packages for base in (keras.layers.Layer, keras.losses.Loss, keras.optimizers.Optimizer)}
    everything = gc.get_objects()
    types = {id(kind): kind for kind in map(type, everything)}
    wanted = {key for key, kind in types.items() if any(type.__subclasscheck__(base, kind) for base in bases)}
    return [made for made in everything if id(type(made)) in wanted]
