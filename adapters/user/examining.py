"""Binding a kernel to a formula: the op that the formula defines, and the calls that the kernel takes."""

import hashlib
import itertools
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from opconform.adapters.exceptions import said
from opconform.adapters.scope import Scope
from opconform.adapters.torch_tensors import TORCH_DTYPES
from opconform.adapters.user import modules, signatures, structures
from opconform.adapters.user.binding import Binding, Holding, Passed, is_required, named_parameters
from opconform.adapters.user.options import DeclarationError, Options, inputs_named, layouts_of
from opconform.adapters.user.reading import Reading, to_kernel
from opconform.adapters.user.trials import (
    Formula,
    Trials,
    as_tensor,
    combined_along,
    explained,
    output_dims,
    output_text,
    points,
)
from opconform.reference import Call, Tensor
from opconform.reference.model.dimensions import group_of
from opconform.reference.model.dtypes import FLOATS, convert
from opconform.reference.model.layouts import ROW_MAJOR, element_strides, layout_of
from opconform.reference.model.placement import strides_problem
from opconform.reference.model.signature import Arg, Output, Signature, Sizes, T
from opconform.reference.op import Op
from opconform.reference.steps import Portable, formula_op

_MOST_COMBINATIONS = 64  # of arguments
_LARGEST_EXAMPLE = 1 << 22  # elements, beyond which `implements` takes only the shapes from an example


@dataclass(frozen=True)
class Pair:
    """A formula and a kernel, each ready to be called on the same named inputs."""

    reading: Reading
    formula: Formula
    args: tuple[Arg, ...]
    passed: Sequence[Passed]  # to the kernel
    lender: Holding | None
    held: Sequence[str]
    shapes: Mapping[str, Sequence[int]]  # that the kernel's module sets for inputs of a function
    needs_out: bool
    judges_buffers: bool = True  # such as the running statistics of a module in training


def bind(name: str, origin: str, reading: Reading, kernel: Callable[..., Any], options: Options) -> Binding:
    # No trial may move the caller's random numbers on, or be turned into an error by a filter for warnings.
    with torch.random.fork_rng([]), warnings.catch_warnings(action="ignore"), torch.inference_mode(False):
        return examined(name, origin, paired(reading, kernel), options)


def paired(reading: Reading, kernel: Callable[..., Any]) -> Pair:
    passed, held = to_kernel(reading, kernel)
    wanted = {path: name for path, name in reading.paths.items() if name in held}
    parameters = {
        p: reading.state[n] for p, n in wanted.items() if isinstance(reading.state[n], torch.nn.Parameter)
    }
    own, is_module = modules.module_of(kernel), modules.module_of(reading.function) is not None
    borrowers = modules.borrowers(kernel, parameters, wanted) if is_module else [own] * (own is not None)
    offered = {
        path: one
        for m in borrowers
        for path, one in (modules.parameters_of(m) | modules.buffers_of(m)).items()
    }
    # A buffer that the kernel does without is part of what the formula computes.
    for name in set(wanted.values()) - {name for path, name in wanted.items() if path in offered}:
        held.remove(name)
        del reading.inputs[name], reading.state[name]
    reading.paths = {path: name for path, name in reading.paths.items() if name in reading.state}
    others = {
        path: name for path in offered if path not in wanted and (name := modules.identifier(path)) in held
    }
    lent = {path: name for path, name in wanted.items() if name in held} | others
    args, objects = signatures.arguments(reading)
    formula = Formula(reading.function, reading.passed, objects)
    if is_module:
        copy = modules.without_state(reading.function, reading.paths)
        formula = replace(formula, function=copy, holding=modules.Lender([copy], reading.paths))
    needs_out = any(one.name == "out" and is_required(one) for one in named_parameters(kernel))
    shapes = {name: tuple(offered[path].shape) for path, name in others.items()}
    lender = modules.Lender(borrowers, lent) if borrowers else None
    return Pair(reading, formula, args, passed, lender, held, shapes, needs_out)


def examined(name: str, origin: str, pair: Pair, options: Options) -> Binding:
    reading = pair.reading
    options = replace(options, sizes={**_sizes_of_module(pair), **options.sizes})
    trials, dtypes, point, sizes = signatures.described(
        reading, pair.formula, pair.args, pair.shapes, options
    )
    variants = list(_variants(trials, point, options))
    aliases = {alias: one for alias, one in reading.aliases.items() if one in reading.inputs}
    overwrites = inputs_named("input to overwrite", options.overwrites, {"grad": "grad"} | aliases)
    if "grad" in options.overwrites:  # an optimizer's input may have that name too
        overwrites = tuple(dict.fromkeys([*overwrites, "grad"]))
    writes = {one: None for variant, at in variants for one in _writes(variant, at)}
    returned = trials.formula.returned({**trials.tensors(point), **trials.args})
    stored = _stored(pair, trials, point, list(writes), overwrites)
    formula = replace(trials.formula, stored=stored)
    trials, variants = (
        replace(trials, formula=formula),
        [(replace(one, formula=formula), at) for one, at in variants],
    )
    signature = _with_outputs(trials, point, variants)
    gradients = _gradients(pair, trials, point, options, aliases)
    op = _op(name, origin, formula, signature, gradients, reading.same_form)
    has_out = Passed(None, "out") in pair.passed or Passed("out", "out") in pair.passed
    scope = Scope(
        name,
        dtypes,
        options.ndim,
        layouts_of(options.layouts or (None if _takes_strides(trials, point) else ROW_MAJOR)),
        choices={arg.name: arg.examples for arg in pair.args},
        gradients=gradients,
        out=has_out,
        needs_out=has_out and pair.needs_out,
        overwrites=tuple(dict.fromkeys([*overwrites, *writes])),
        conditional=True,  # so that probes are made beside the formula, and the run itself needs no torch
        example_sizes={n: size for n, size in sizes.items() if group_of(n) in signature.dimensions},
        declaration=op,
        **options.common,
    )
    kept = dict(zip(op.outputs[len(op.outputs) - len(stored) :], stored, strict=True))
    keys = list(returned) if isinstance(returned, Mapping) else []
    example = _example(reading, scope, formula, trials.args)
    return Binding(
        scope, pair.passed, pair.lender, pair.held, {}, formula, formula.objects, kept, keys, example
    )


def _sizes_of_module(pair: Pair) -> dict[str, tuple[int]]:
    sizes: dict[str, tuple[int]] = {}
    for name, shape in pair.shapes.items():
        words = (pair.reading.inputs[name].dims or "").split()
        sizes |= {word: (size,) for word, size in zip(words, shape, strict=False) if word.isidentifier()}
    return sizes


def _variants(trials: Trials, point: Sizes, options: Options) -> Iterator[tuple[Trials, Sizes]]:
    """Trials with each value of each argument, and sizes at which they run. No value may go unjudged."""
    yield trials, point
    args = trials.signature.args
    for arg in args:
        for value in arg.examples[1:]:
            combinations = itertools.product(*[[value] if one is arg else one.examples for one in args])
            each = [
                replace(trials, args=dict(zip(trials.args, one, strict=True)))
                for one in itertools.islice(combinations, _MOST_COMBINATIONS)
            ]
            others = itertools.islice(points(trials.signature, options.ndim, (), True), 100)
            tried = itertools.chain(((one, point) for one in each), ((each[0], sizes) for sizes in others))
            found = next(((one, sizes) for one, sizes in tried if one.shapes_at(sizes) is not None), None)
            yield found or (each[0], point)


def _writes(trials: Trials, point: Sizes) -> list[str]:
    tensors, before = trials.tensors(point), trials.tensors(point)
    versions = {name: one._version for name, one in tensors.items()}
    trials.run(tensors)
    # A norm changes its running statistics without counting that as a version.
    return [
        name
        for name, one in tensors.items()
        if one._version != versions[name] or not torch.equal(one.nan_to_num(), before[name].nan_to_num())
    ]


def _stored(
    pair: Pair, trials: Trials, point: Sizes, writes: list[str], overwrites: Sequence[str]
) -> list[str]:
    """The written inputs that count as outputs. A formula that returns its result may write by the way."""
    tensors = trials.tensors(point)
    returned = trials.run(tensors)
    meant = [
        name
        for name in writes
        if (name in overwrites and not any(one is tensors[name] for one in returned))
        or (pair.judges_buffers and name in pair.reading.state)
    ]
    return meant if returned else writes


def _with_outputs(trials: Trials, point: Sizes, variants: Sequence[tuple[Trials, Sizes]]) -> Signature:
    if not trials.shapes_at(point):
        raise DeclarationError(
            "the formula returns no tensor, and changes no input. Return a tensor, or a tuple of tensors."
        )
    first, *others = [one.explained(at).outputs for one, at in variants]
    for (variant, _), outputs in zip(variants[1:], others, strict=True):
        if len(outputs) != len(first):
            raise DeclarationError(
                f"the formula returns {len(first)} tensors with {trials.args}, but {len(outputs)} "
                f"with {variant.args}. Declare the kernel once for each."
            )
    dims = output_dims(trials, point)
    for (_, at), outputs in zip(variants[1:], others, strict=True):
        dims = [
            own
            if own is not None
            and at.keys() == point.keys()
            and tuple([dim.size(at) for dim in own]) == one.shape
            else None
            for own, one in zip(dims, outputs, strict=True)
        ]
    stored = trials.formula.stored
    names = [f"values_{at + 1}" if at else "values" for at in range(len(first) - len(stored))] + [
        f"new_{name}" for name in stored
    ]
    outputs_ = [
        Output(name, output_text(own, point), T if one.dtype == trials.dtype else one.dtype)
        for name, own, one in zip(names, dims, first, strict=True)
    ]
    known = [own for own in dims if own is not None]
    along = {
        one: None
        for variant, at in variants
        if len(known) == len(dims) and at == point
        for one in combined_along(variant, point, known)
    }
    # Where it works along several dimensions, each takes its turn as the one that is probed.
    return replace(trials.signature, outputs=tuple(outputs_), along=tuple(along) if len(along) == 1 else ())


def _gradients(
    pair: Pair, trials: Trials, point: Sizes, options: Options, aliases: Mapping[str, str]
) -> tuple[str, ...]:
    """Unless they are named: the float inputs that autograd takes, but for masks, labels and buffers."""
    floats = {one.name: one for one in trials.signature.inputs if trials.dtype_of(one) in FLOATS}

    def problem(names: Sequence[str]) -> str:
        tensors = trials.tensors(point)
        leaves = [tensors[name].requires_grad_() for name in names]
        try:
            with torch.enable_grad():
                outputs = trials.formula(
                    **{name: one.clone() for name, one in tensors.items()}, **trials.args
                )
                if live := [one for one in outputs if one.requires_grad]:
                    torch.autograd.grad(
                        live, leaves, [torch.ones_like(one) for one in live], allow_unused=True
                    )
        except Exception as error:
            return f"differentiating it raises {said(error)}"
        return "" if live else "none of its outputs depends on them in a way that autograd can follow"

    if options.gradients:
        names = inputs_named(
            "input with a gradient", options.gradients, {a: n for a, n in aliases.items() if n in floats}
        )
    else:
        state = pair.reading.state
        names = tuple(
            [
                name
                for name, one in floats.items()
                if not structures.is_discrete(one) and (name not in state or state[name].requires_grad)
            ]
        )
        if names and problem(names):
            names = tuple([name for name in names if not problem([name])]) or names
    if options.grad and (reason := problem(names) if names else "it has no float input"):
        raise DeclarationError(
            f"the formula has no gradient for {', '.join(names) or 'anything'}: {reason}. "
            "Leave out `grad`, or name other inputs in it."
        )
    return names


def _op(
    name: str, origin: str, formula: Formula, signature: Signature, gradients: Sequence[str], once: bool
) -> Op:
    try:
        function = Portable.of(formula)
    except Exception as error:
        raise DeclarationError(
            f"the formula cannot be sent to the process that judges by it: {said(error)}. "
            "Let it use only functions, modules, tensors and plain values."
        ) from error
    inputs = [
        (replace(one, make=None), getattr(one.make, "origin", bool(one.make))) for one in signature.inputs
    ]
    modes = (
        [one.training for one in formula.function.modules()]
        if modules.module_of(formula.function) is not None
        else []
    )
    objects = [
        getattr(value, "__code__", None) and value.__code__.co_firstlineno
        for own in formula.objects.values()
        for value in own.values()
    ]
    facts = (
        inputs,
        signature.outputs,
        signature.args,
        signature.sizes,
        signature.dtypes,
        gradients,
        modes,
        objects,
    )
    # The formula of one assertion is never that of another, though the same code may have made both.
    digest = uuid.uuid4().hex if once else hashlib.sha256(repr(facts).encode()).hexdigest()
    described = ", ".join([f"{one.name}[{one.dims}]" for one in signature.inputs])
    return formula_op(
        name,
        function,
        signature,
        f"{origin}{digest[:8]}",
        grads=gradients,
        summary=f"The formula {name}({described}).",
    )


def _takes_strides(trials: Trials, point: Sizes) -> bool:
    """A formula that calls `view` takes only contiguous inputs, so no more is asked of its kernel."""
    tensors = {
        name: one.permute(*range(one.ndim)[::-1]).contiguous().permute(*range(one.ndim)[::-1])
        if one.ndim > 1
        else one
        for name, one in trials.tensors(point).items()
    }
    return trials.run(tensors) is not None


def _example(reading: Reading, scope: Scope, formula: Formula, args: Mapping[str, Any]) -> Call | None:
    """The user's own call. If its dtype is not among those to judge, it is cast to the first of them."""
    op, given = scope.declaration, reading.example | reading.state
    if not reading.example or (
        not reading.same_form and sum(one.numel() for one in given.values()) > _LARGEST_EXAMPLE
    ):
        return None
    dtypes, tensors = [TORCH_DTYPES[name] for name in scope.dtypes or ()], {}
    usual = given[op.inputs[0].name].dtype if given[op.inputs[0].name].dtype in dtypes else dtypes[0]
    for one in op.inputs:
        own = [usual if name == T else TORCH_DTYPES[name] for name in one.dtypes]
        tensors[one.name] = (
            given[one.name].detach().to(given[one.name].dtype if given[one.name].dtype in own else own[0])
        )
    outputs = explained(formula, tensors, args).outputs
    upstream = None
    if scope.grad and (first := next((one for one in outputs if one.dtype in FLOATS), None)):
        values = np.random.default_rng(0).standard_normal(first.shape, np.float32)
        upstream = Tensor(convert(np.asarray(values), first.dtype), first.dtype, first.shape)
    inputs = {name: _laid_out(one) for name, one in tensors.items()}
    return Call(op.name, inputs, args, grad=upstream, declaration=op)


def _laid_out(tensor: Any) -> Tensor:
    plain, strides = as_tensor(tensor), tuple(tensor.stride())
    layout = layout_of(plain.shape, strides)
    if strides_problem(plain.shape, layout, strides):
        return plain
    return replace(
        plain, layout=layout, strides=None if strides == element_strides(plain.shape, layout) else strides
    )
