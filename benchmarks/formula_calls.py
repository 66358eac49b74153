"""Random calls of a formula whose defaults give its dimensions, and a kernel's verdict on one."""

import inspect
import math
import random
from typing import NamedTuple

import numpy as np
import torch
from formula_corpus import LEAST

from opconform.case import TensorSpec
from opconform.generation.inputs import build_tensor
from opconform.reference import Call, Tensor
from opconform.reference.comparison import outside
from opconform.reference.model.dtypes import NUMPY, convert
from opconform.reference.model.signature import Input, Output, Signature
from opconform.reference.steps import formula_op, outline

SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 24, 32, 33, 64)
LONG = (100, 129, 300, 777, 1024, 2051, 4107)
# A fill of the probes, with its scale and offset.
USUAL = [("normal", 1, 0), ("uniform", 1, 0), ("normal", 0.05, 0), ("normal", 4, 0), ("uniform", -4, -1)]
HARD = [
    *[(fill, 1, 0) for fill in ("equal", "nearly_equal", "small", "shifted", "large", "many_zeros", "spike")],
    *[
        (fill, 1, 0)
        for fill in ("peak", "ties", "ramp", "exact", "signs", "cancelling", "alternating", "seams")
    ],
    *[("normal", 30, 0), ("normal", 1, 100), ("normal", 1e-3, 0), ("normal", 0, 0.3), ("few_live", 1, 0)],
]
EDGES = [(fill, 1, 0) for fill in ("one_nan", "one_inf", "masked", "huge", "subnormal", "specials")]


def declared(name, formula):
    inputs = []
    for parameter in inspect.signature(formula).parameters.values():
        dims, _, below = parameter.default.partition(" <")
        values = "mask" if parameter.name == "mask" else None
        inputs.append(Input(parameter.name, dims, ("int64",) if below else ("T",), values, below))
    signature = Signature(tuple(inputs))
    sizes = dict.fromkeys(signature.dimensions, 8)
    tensors = {one.name: filled(one, sizes, "float32", USUAL[0], 0) for one in inputs}
    outputs = [Output(f"output{at}") for at in range(len(outline(formula, tensors, {}).outputs))]
    return formula_op(name, formula, Signature(signature.inputs, tuple(outputs)), "benchmark")


def filled(one, sizes, dtype, recipe, seed):
    shape = tuple([term.dim.size(sizes) for term in one.terms])
    generator = np.random.default_rng(seed)
    if one.below:
        return Tensor(generator.integers(0, sizes[one.below], shape), "int64", shape)
    if one.values == "mask":
        values = np.where(generator.random(shape) < np.linspace(0.9, 0, shape[-1]), -np.inf, 0)
    elif one.name.startswith(("p", "var")):
        values = generator.random(shape) + 0.1 * one.name.startswith("var")
    else:
        fill, scale, offset = recipe
        if one.name.startswith("w") and recipe in USUAL:
            # As it would be initialised: the sum over its inputs keeps their size.
            terms = math.prod(shape[1:]) ** (0.5 if fill == "normal" else 1)
            scale, offset = scale / terms, offset / terms
        return build_tensor(
            TensorSpec(
                dtype, shape, fill=fill, seed=seed, along=(len(shape) - 1,), scale=scale, offset=offset
            )
        )
    return Tensor(convert(values, dtype), dtype, shape)


def random_call(op, dtype, seed, most_cost=0.1):
    """Eight seeds in a row share their sizes. One input, or each, or the upstream, gets hard values."""
    shapes, values = random.Random(f"{op.name}{dtype}{seed // 8}"), random.Random(f"{op.name}{dtype}/{seed}")
    dimensions = op.signature.dimensions
    sizes = {name: max(shapes.choice(SIZES), LEAST.get(name, 1)) for name in dimensions}
    long = shapes.choice(dimensions) if shapes.random() < 0.4 else None
    sizes |= {long: shapes.choice(LONG)} if long else {}
    has_gradient = shapes.random() < 0.75
    while True:
        hollow = {one.name: placeholder(one, sizes, dtype) for one in op.inputs}
        shrinkable = [name for name in dimensions if sizes[name] > LEAST.get(name, 2)]
        if not shrinkable or op.cost(Call(op.name, hollow, {}, declaration=op)) * 3 <= most_cost:
            break
        name = max(shrinkable, key=lambda one: (one != long, sizes[one]))
        sizes[name] = max(sizes[name] // 2, LEAST.get(name, 1))
    kind = values.choices([USUAL, HARD, EDGES], [9, 9, 2])[0]
    names = [one.name for one in op.inputs]
    recipe, subject = (
        values.choice(kind),
        values.choice([names[0], names[0], *values.sample(names, 1), "all", "grad"]),
    )
    recipes = {
        name: recipe if subject in (name, "all") and (subject != "all" or name[0] != "w") else USUAL[0]
        for name in [*names, "grad"]
    }
    inputs = {
        one.name: filled(one, sizes, dtype, recipes[one.name], values.getrandbits(30)) for one in op.inputs
    }
    grad = (
        filled(Input("grad", "61 67"), {}, dtype, recipes["grad"], values.getrandbits(30))
        if has_gradient
        else None
    )
    return Call(op.name, inputs, {}, grad=grad, declaration=op), f"{subject} {recipe}"


def placeholder(one, sizes, dtype):
    shape, dtype = tuple([term.dim.size(sizes) for term in one.terms]), "int64" if one.below else dtype
    return Tensor(np.broadcast_to(np.ones((), NUMPY[dtype]), shape), dtype, shape)


def is_ordinary(call):
    """Whether a model could make it: no value is over 1,024 in size, but for a mask's."""
    tensors = [one for name, one in call.inputs.items() if name != "mask"] + [call.grad] * bool(call.grad)
    return all(np.abs(one.values.astype(np.float32)).max(initial=0) <= 1024 for one in tensors)


def to_torch(tensor):
    wide = tensor.values.astype(np.float32) if tensor.dtype == "bfloat16" else tensor.values
    return torch.tensor(wide).to(getattr(torch, tensor.dtype))


def to_numpy(tensor):
    tensor = tensor.detach()
    return (
        tensor.view(torch.int16).numpy().view(NUMPY["bfloat16"])
        if tensor.dtype == torch.bfloat16
        else tensor.numpy()
    )


def answers(kernel, expectation):
    """The kernel's outputs and gradients, by name."""
    call = expectation.call
    leaves = [name.removeprefix("grad.") for name in expectation.outputs if name.startswith("grad.")]
    inputs = {name: to_torch(one).requires_grad_(name in leaves) for name, one in call.inputs.items()}
    found = kernel(**inputs)
    found = dict(
        zip(call.declaration.outputs, [found] if isinstance(found, torch.Tensor) else found, strict=True)
    )
    if leaves:
        floats = [one for one in found.values() if one.is_floating_point()]
        upstreams = [to_torch(one) for one in (call.grad, *call.later_grads.values())]
        # Where some inputs are frozen, an output may depend on none of the others.
        pairs = [pair for pair in zip(floats, upstreams, strict=True) if pair[0].requires_grad]
        wanted = [inputs[name] for name in leaves]
        grads = [torch.zeros_like(one) for one in wanted]
        if pairs:
            live, upstreams = zip(*pairs, strict=True)
            grads = torch.autograd.grad(live, wanted, upstreams, materialize_grads=True)
        found |= {f"grad.{name}": one for name, one in zip(leaves, grads, strict=True)}
    return {name: to_numpy(one) for name, one in found.items()}


class Verdict(NamedTuple):
    wrong: dict  # for each output that fails, a description of its first wrong element
    weak: str


def judged(kernel, expectation):
    got = answers(kernel, expectation)
    refined, wrong = expectation.refine(got), {}
    for name, expected in refined.outputs.items():
        if (mask := outside(expected, got[name])) is not None:
            at = tuple(np.argwhere(mask)[0]) if mask.ndim else ()
            low, exact, high, answer = (
                float(one[at]) for one in (expected.low, expected.exact, expected.high, got[name])
            )
            wrong[name] = (
                f"{mask.sum()} of {mask.size}, as {answer:.8g} for {exact:.8g} in [{low:.8g}, {high:.8g}]"
            )
    return Verdict(wrong, refined.weak)
