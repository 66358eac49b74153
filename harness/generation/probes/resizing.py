"""A probe as a few sizes that can change, while its tensors stay fit for one another."""

import math
from collections.abc import Callable, Hashable
from dataclasses import replace

import numpy as np

from opconform.case import TensorSpec
from opconform.generation.inputs import build_tensor
from opconform.generation.probes.plan import Plan, Probe
from opconform.reference.model.call import Shape

# What a dimension is for, and its size in the draft. Dimensions that agree in both change together.
_Label = tuple[Hashable, int]


def _roles(structure: str, place: int, spec: TensorSpec) -> list[Hashable]:
    """For each dimension of the input at this place among the op's inputs."""
    from_end, along = range(-len(spec.shape), 0), spec.along or ()
    if structure == "matmul":
        names = {-1: "kn"[place], -2: "mk"[place]} if len(spec.shape) > 1 else {-1: "k"}
        return [names.get(axis, axis) for axis in from_end]
    if structure == "scatter":
        if place == 1:
            return ["slices"] * len(spec.shape)
        indexed = "slices" if place else "places"
        return [indexed if axis % len(spec.shape) in along else axis for axis in from_end]
    return list(from_end)


class Resizable:
    def __init__(self, plan: Plan, probe: Probe) -> None:
        self.plan, self.probe = plan, probe
        self._labels: dict[str, list[_Label]] = {
            name: list(zip(_roles(plan.op.traits.structure, place, spec), spec.shape, strict=True))
            for place, (name, spec) in enumerate(probe.inputs.items())
        }
        labels = [label for own in self._labels.values() for label in own]
        if (indices := probe.x.indices) is not None:
            labels.append(("entries", indices.shape[1]))
        if plan.op.inputs[0].many and plan.is_free(plan.op.args[0].name):
            labels.append(("inputs", len(probe.inputs)))
        self._distinct = list(dict.fromkeys(labels))
        self.sizes: Shape = tuple([size for _, size in self._distinct])
        # Probes of one kind can take one another's sizes.
        self.kind = (probe.x.along, *[role for role, _ in self._distinct])

    def elements(self, sizes: Shape) -> int:
        """About what `at(sizes)` would hold, with nothing made."""
        new = dict(zip(self._distinct, sizes, strict=True))
        by_role = {role: size for (role, _), size in new.items()}
        shapes = [[new[label] for label in labels] for labels in self._labels.values()]
        if (indices := self.probe.x.indices) is not None:
            return by_role["entries"] * math.prod(shapes[0][len(indices) :])
        if "inputs" in by_role:  # each costs something of its own, however small it is
            return by_role["inputs"] * max(math.prod(shapes[0]), 4096)
        return sum(map(math.prod, shapes))

    def hollow_at(self, sizes: Shape) -> Probe:
        """Without written values or indices, which take longer to make than a search can afford."""
        return self._rebuilt(sizes, _hollow)

    def _rebuilt(self, sizes: Shape, rebuild: Callable[[TensorSpec, Shape, int], TensorSpec]) -> Probe:
        new = dict(zip(self._distinct, sizes, strict=True))
        by_role = {role: size for (role, _), size in new.items()}
        inputs = {
            name: rebuild(
                spec, tuple([new[label] for label in self._labels[name]]), by_role.get("entries", 0)
            )
            for name, spec in self.probe.inputs.items()
        }
        args = self.probe.args
        if "inputs" in by_role:
            specs, count, op = list(inputs.values()), max(by_role["inputs"], 1), self.plan.op
            scales = args[op.args[0].name]
            inputs = {f"{op.inputs[0].name}[{place}]": specs[place % len(specs)] for place in range(count)}
            args = {op.args[0].name: tuple([scales[place % len(scales)] for place in range(count)])}
        return replace(self.probe, inputs=inputs, args=args)

    def at(self, sizes: Shape) -> Probe:
        probe = self._rebuilt(sizes, _resized)
        if self.plan.op.traits.structure != "scatter":
            return probe
        name, index = list(probe.inputs.items())[1]
        places = max(probe.x.shape[(probe.x.along or (0,))[0]], 1)
        if index.fill == "indices":
            index = replace(index, scale=places)
        elif not probe.only_if_invalid:
            values = build_tensor(index).values % places
            index = TensorSpec(index.dtype, index.shape, index.layout, values)
        return replace(probe, inputs={**probe.inputs, name: index})


def _hollow(spec: TensorSpec, shape: Shape, entries: int) -> TensorSpec:
    old = spec.indices
    indices = None if old is None else np.broadcast_to(np.zeros((), old.dtype), (len(old), entries))
    return replace(spec, shape=shape, values=None, indices=indices)


def _resized(spec: TensorSpec, shape: Shape, entries: int) -> TensorSpec:
    """Written values and sparse entries repeat, or are cut short."""
    if (old := spec.indices) is None:
        values, count = spec.values, math.prod(shape)
        if values is not None:  # np.resize takes a step in Python for each repeat
            values = np.tile(values.ravel(), count // values.size + 1)[:count].reshape(shape)
        return replace(spec, shape=shape, values=values)
    space = np.array(shape[: len(old)], np.int64)[:, None]
    count = entries if old.size and space.all() else 0
    indices = old[:, np.arange(count) % max(old.shape[1], 1)] % np.maximum(space, 1)
    return replace(spec, shape=shape, indices=np.ascontiguousarray(indices, old.dtype))
