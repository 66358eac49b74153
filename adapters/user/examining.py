"""Binding a kernel to a formula: the op that the formula defines, and the calls that the kernel takes."""

import hashlib
import inspect
import textwrap
import uuid
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opconform.adapters.exceptions import said
from opconform.adapters.scope import Scope
from opconform.adapters.torch_tensors import TORCH_DTYPES
from opconform.adapters.user import modules, outputs, signatures, structures
from opconform.adapters.user.answers import parts_of
from opconform.adapters.user.binding import Binding, Passed, fingerprint
from opconform.adapters.user.options import DeclarationError, Options, dtype_of, inputs_named, layouts_of
from opconform.adapters.user.pairing import Pair, paired
from opconform.adapters.user.reach import reach_of
from opconform.adapters.user.reading import Reading
from opconform.adapters.user.trials import (
    Formula,
    Trials,
    as_tensor,
    explained,
)
from opconform.reference import Call, Tensor
from opconform.reference.model.dimensions import group_of
from opconform.reference.model.dtypes import FLOATS, convert
from opconform.reference.model.layouts import ROW_MAJOR, element_strides, layout_of
from opconform.reference.model.placement import strides_problem
from opconform.reference.model.signature import Arg, Signature, Sizes, T
from opconform.reference.op import Op
from opconform.reference.steps import Portable, formula_op
from opconform.simulator import simulate

_LARGEST_EXAMPLE = 1 << 22  # elements, beyond which `implements` takes only the shapes from an example


def bind(name: str, origin: str, reading: Reading, kernel: Callable[..., Any], options: Options) -> Binding:
    # No trial may move the caller's random numbers on, or be turned into an error by a filter for warnings.
    with torch.random.fork_rng([]), warnings.catch_warnings(action="ignore"), torch.inference_mode(False):
        pair, on_gpu = paired(reading, kernel), reach_of(reading.function).asks_for_gpu
        with simulate() if on_gpu else nullcontext(), modules.keeping_buffers(reading.function):
            return examined(name, origin, pair, options)


def examined(name: str, origin: str, pair: Pair, options: Options) -> Binding:
    reading = pair.reading
    options = replace(options, sizes={**_sizes_of_module(pair), **options.sizes})
    trials, dtypes, point, sizes = signatures.described(
        reading, pair.formula, pair.args, pair.shapes, options
    )
    variants = list(outputs.variants(trials, point, options))
    aliases = {alias: one for alias, one in reading.aliases.items() if one in reading.inputs}
    overwrites = inputs_named("input to overwrite", options.overwrites, {"grad": "grad"} | aliases)
    overwrites += ("grad",) * ("grad" in options.overwrites)  # an optimizer's input may have that name too
    writes = list({one: None for variant, at in variants for one in outputs.writes(variant, at)})
    returned = trials.formula.returned({**trials.tensors(point), **trials.args})
    judged = [one for one in writes if pair.judges_buffers or one in overwrites or one not in reading.state]
    formula = outputs.storing(trials, point, judged, {*overwrites, *reading.state})
    formula = outputs.returning(replace(trials, formula=formula), point, options.later_returns)
    _check_optional(replace(trials, formula=formula), point, {*writes, *overwrites, *pair.held})
    variants = [(replace(one, formula=formula), at) for one, at in variants]
    signature, trials = outputs.with_outputs(variants), variants[0][0]
    if other := [type(one).__name__ for one in parts_of(returned) if not torch.is_tensor(one)]:
        raise DeclarationError(
            f"the formula returns a {other[0]}, which would go unjudged. Make it a tensor, or leave it out."
        )
    gradients = _gradients(pair, trials, point, options, aliases)
    freezing = reading.new_name("frozen") if options.grad and options.autograd and gradients[1:] else ""
    if freezing:
        subsets = _frozen_subsets(gradients, reading.state)
        arg = Arg(freezing, "choice", (), subsets, "The inputs that require no gradient.", rare=True)
        signature = replace(signature, args=(*signature.args, arg))
    op = _op(name, origin, formula, signature, gradients, freezing, reading.same_form)
    has_out = Passed(None, "out") in pair.passed or Passed("out", "out") in pair.passed
    kept = dict(zip(op.outputs[len(op.outputs) - len(formula.stored) :], formula.stored, strict=True))
    scope = Scope(
        name,
        dtypes,
        options.ndim,
        layouts_of(options.layouts or (None if _takes_strides(trials, point) else ROW_MAJOR)),
        choices={arg.name: arg.examples for arg in pair.args},
        gradients=gradients,
        out=has_out,
        needs_out=has_out and pair.needs_out,
        outputs=tuple([output for output in op.outputs if kept.get(output) not in formula.optional]),
        overwrites=tuple(dict.fromkeys([*overwrites, *writes])),
        conditional=True,  # so that probes are made beside the formula, and the run itself needs no torch
        example_sizes={n: size for n, size in sizes.items() if group_of(n) in signature.dimensions},
        declaration=op,
        **options.common,
    )
    keys = list(returned) if isinstance(returned, Mapping) else []
    example = _example(reading, scope, formula, trials.args)
    return Binding(
        scope,
        pair.passed,
        pair.lender,
        pair.held,
        {},
        formula,
        formula.objects,
        kept,
        keys,
        example,
        freezing,
    )


def _sizes_of_module(pair: Pair) -> dict[str, tuple[int]]:
    sizes: dict[str, tuple[int]] = {}
    for name, shape in pair.shapes.items():
        words = (pair.reading.inputs[name].dims or "").split()
        sizes |= {word: (size,) for word, size in zip(words, shape, strict=False) if word.isidentifier()}
    return sizes


def _check_optional(trials: Trials, point: Sizes, needed: Collection[str]) -> None:
    """Probes on which the formula raises are left out, so the calls without an input could go unjudged."""
    for name in [one.name for one in trials.signature.inputs if one.optional]:
        if name in needed:
            raise DeclarationError(f"{name} is written, or is a module's, so it cannot be optional")
        others = {other: one for other, one in trials.tensors(point).items() if other != name}
        try:
            count = len(explained(trials.formula, others, trials.args).outputs)
        except DeclarationError as error:
            raise DeclarationError(f"{name} is optional, but with {name}=None, {error}") from error
        if count != len(trials.explained(point).outputs):
            raise DeclarationError(
                f"without {name}, the formula returns {count} tensors. Declare the kernel once for each case."
            )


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
                found = trials.formula(**{name: one.clone() for name, one in tensors.items()}, **trials.args)
                if live := [one for one in found if one.requires_grad]:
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


def _frozen_subsets(names: Sequence[str], state: Collection[str]) -> tuple[tuple[str, ...], ...]:
    """As in training: a first layer's input, a whole module, one parameter, or all but one."""
    few = list(dict.fromkeys([*names[:3], *names[-2:]]))
    subsets = [[one for one in names if (one in state) == held] for held in (False, True)]
    for name in few:
        subsets += [[name], [one for one in names if one != name]]
    return tuple(dict.fromkeys([tuple(one) for one in subsets if 0 < len(one) < len(names)]))


def _op(
    name: str,
    origin: str,
    formula: Formula,
    signature: Signature,
    gradients: Sequence[str],
    freezing: str,
    once: bool,
) -> Op:
    try:
        function = Portable.of(formula)
    except Exception as error:
        raise DeclarationError(
            f"the formula cannot be sent to the process that judges by it: {said(error)}. "
            "Let it use only functions, modules, tensors and plain values."
        ) from error
    inputs = [
        (replace(one, make=None), fingerprint(getattr(one.make, "origin", one.make)))
        for one in signature.inputs
    ]
    modes = (
        [one.training for one in formula.function.modules()]
        if modules.module_of(formula.function) is not None
        else []
    )
    objects = [fingerprint(value) for own in formula.objects.values() for value in own.values()]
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
        freezing=freezing,
        summary=f"The formula {name}({described}).",
        source=_source(formula.function),
    )


def _source(function: Any) -> str:
    module = modules.module_of(function)
    try:
        return textwrap.dedent(inspect.getsource(function if module is None else type(module).forward))
    except (OSError, TypeError):  # it is built in, or was typed at a prompt
        return ""


def _takes_strides(trials: Trials, point: Sizes) -> bool:
    """A formula that calls `view` takes only contiguous inputs, so no more is asked of its kernel."""
    tensors = trials.tensors(point)
    for name, one in tensors.items():
        if backwards := tuple(range(one.ndim))[::-1]:
            tensors[name] = one.permute(backwards).contiguous().permute(backwards)
    return trials.run(tensors) is not None


def _example(reading: Reading, scope: Scope, formula: Formula, args: Mapping[str, Any]) -> Call | None:
    """The user's own call. If its dtype is not among those to judge, it is cast to the first of them."""
    op, given = scope.declaration, reading.example | reading.state
    is_large = sum(one.numel() for one in given.values()) > _LARGEST_EXAMPLE
    if not reading.example or (is_large and not reading.same_form):
        return None

    def cast(name: str, dtypes: Collection[str]) -> Any:
        own = dtype_of(given[name].dtype)
        return given[name].detach().to(TORCH_DTYPES[own if own in dtypes else next(iter(dtypes))])

    usual = dtype_of(cast(op.inputs[0].name, scope.dtypes or ()).dtype)
    tensors = {
        one.name: cast(one.name, [usual if own == T else own for own in one.dtypes]) for one in op.inputs
    }
    types = explained(formula, tensors, args).outputs
    upstream = None
    if scope.grad and (first := next((one for one in types if one.dtype in FLOATS), None)):
        values = np.random.default_rng(0).standard_normal(first.shape, np.float32)
        upstream = Tensor(convert(np.asarray(values), first.dtype), first.dtype, first.shape)
    inputs = {name: _laid_out(one) for name, one in tensors.items()}
    args = {arg.name: arg.default for arg in op.args} | dict(args)
    return Call(op.name, inputs, args, grad=upstream, declaration=op)


def _laid_out(tensor: Any) -> Tensor:
    plain, strides = as_tensor(tensor), tuple(tensor.stride())
    layout = layout_of(plain.shape, strides)
    if strides_problem(plain.shape, layout, strides):
        return plain
    return replace(
        plain, layout=layout, strides=None if strides == element_strides(plain.shape, layout) else strides
    )
