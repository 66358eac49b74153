"""Binding a function to an op that has a declaration: a bundled one, or a user's own in NumPy."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np

from opconform.adapters.scope import Scope
from opconform.adapters.user.binding import (
    Binding,
    Passed,
    is_module,
    is_required,
    mark_of,
    named_parameters,
    to_parameter,
)
from opconform.adapters.user.options import (
    DeclarationError,
    Options,
    checked,
    dtype_of,
    dtypes_of,
    inputs_named,
    layouts_of,
    listed,
    ranks_of,
)
from opconform.reference import OPS
from opconform.reference.model.call import SCALAR
from opconform.reference.model.signature import REQUIRED
from opconform.reference.op import Op
from opconform.reference.steps import Portable

_ALIASES = {"dim": "axis", "keepdim": "keepdims", "kernel_size": "kernel"}
_ALIASES |= {"is_causal": "causal", "attn_mask": "mask", "attention_mask": "mask", "out_dtype": "dtype"}
_ALIASES |= {"sm_scale": "scale", "softmax_scale": "scale", "scale_a": "x_scale", "scale_b": "y_scale"}
_ALIASES |= {"scales": "scale", "zero_points": "zero_point", "group_size": "block_size"}
_ALIASES |= {"epsilon": "eps", "groups": "num_groups", "smoothing": "label_smoothing", "src": "source"}
_ALIASES |= {"labels": "target", "targets": "target", "indices": "index"}
# Names that would mean another input in another op. PyTorch's embedding takes its table second.
_AFFINE = {"gamma": "weight", "beta": "bias"}
_ALIASES_BY_OP = {
    "group_norm": _AFFINE,
    "batch_norm": _AFFINE,
    "embedding": dict.fromkeys(["weight", "table", "embeddings"], "x"),
    "take_along_axis": {"index": "y", "indices": "y"},
    "permute_dims": {"dims": "axes"},
    "slice": {"end": "stop"},
}
# The arguments that must hold for a kernel that lacks this input.
_IMPLIED: dict[str, tuple[str, dict[str, Any]]] = {"batch_norm": ("running_mean", {"training": True})}
# For each kind of argument: NumPy's kinds of number, the ranks, and both in words.
_ARGUMENTS = {
    "axes": ("iu", (0, 1), "a whole number, a list of them, or None"),
    "axis": ("iu", (0,), "a whole number"),
    "bool": ("b", (0,), "True or False"),
    "integer": ("iu", (0,), "a whole number"),
    "integers": ("iu", (0, 1), "a whole number, or a list of them"),
    "number": ("iuf", (0,), "a number"),
    "reals": ("iuf", (0, 1), "a number, or a list of them"),
    "numbers": ("iuf", (1,), "a list of numbers"),
}


def declaration(op: str | Op) -> Op:
    return op if isinstance(op, Op) else OPS[checked("op", op, OPS)]


def _names(op: Op) -> list[str]:
    return [one.name for one in op.inputs] + [arg.name for arg in op.args]


def aliases(op: Op) -> dict[str, str]:
    """PyTorch's names for arguments, unless the op has such a name itself."""
    own = _names(op)
    # For an op on rows `dtype` casts the input, which is not what a kernel means by `out_dtype`.
    taken = [*own, *["out_dtype"] * op.signature.has_rows]
    known = _ALIASES | ({} if op.origin else _ALIASES_BY_OP.get(op.name, {}))
    return {alias: name for alias, name in known.items() if alias not in taken and name in own}


def declared_scope(
    op: str | Op,
    dtypes: Iterable[Any] | None,
    ndim: int | Iterable[int] | None,
    layouts: Iterable[str] | None,
    fixed: Mapping[str, Any] | None,
) -> Scope:
    """The valid calls of `op` within these limits, which are as a user wrote them."""
    declared, layouts = declaration(op), listed(layouts or ())
    return Scope(
        declared.name,
        dtypes=dtypes_of(dtypes),
        ndim=ranks_of(ndim),
        layouts=layouts_of([one for one in layouts if one != SCALAR], *["coo"] * declared.signature.sparse),
        scalars=tuple([one.name for one in declared.inputs[1:] if SCALAR in layouts]),
        fixed=dict(_argument(declared, name, value) for name, value in (fixed or {}).items()),
        errors=False,
        declaration=declared,
    )


def narrowed(op: Op, options: Options) -> Scope:
    """The scope, as far as it does not depend on the function."""
    if options.inputs is not None or options.example is not None or options.sizes:
        raise DeclarationError(
            f"inputs, example and sizes describe a formula; to narrow the sizes of {op.name}, use `supports`"
        )
    if options.grad and not op.differentiable:
        raise DeclarationError(f"{op.name} has no gradient")
    scope = declared_scope(op, options.dtypes, options.ndim, options.layouts, options.fixed)
    fixed, choices = dict(scope.fixed), {}
    for given, values in options.args.items():
        [name, *_], tried = zip(*[_argument(op, given, value) for value in values], strict=True)
        if name in fixed:
            raise DeclarationError(f"{given} is in both `fixed` and `args`")
        choices[name] = tried
    return replace(scope, fixed=fixed, choices=choices, conditional=bool(options.supports), **options.common)


def bind(scope: Scope, function: Callable[..., Any], options: Options) -> Binding:
    op = scope.declaration
    # A module's parameter of an input's name is that input: a weight of 1 would hide a dropped step.
    state = _own_state(function)
    lent = {path: name for path in state if (name := aliases(op).get(path, path)) in _names(op)}
    shapes = {name: tuple(state[path].shape) for path, name in lent.items()}
    matched = _match_parameters(op, function, scope.fixed)
    taken = {name: parameter for parameter, name in matched}
    taken |= {name: inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in shapes}
    untaken = {name: values for name, values in scope.choices.items() if name not in taken}
    for name, values in untaken.items():
        if len(values) > 1:
            raise DeclarationError(f"args has several values for {name}, but the function does not name it")
    fixed = {**scope.fixed, **{name: values[0] for name, values in untaken.items()}}
    fixed = _implied(op, taken) | _settings(op, function, fixed) | fixed
    for arg in op.args:
        if arg.default is REQUIRED and arg.name not in taken and arg.name not in fixed:
            raise DeclarationError(f"{op.name} needs {arg.name}: name it in the signature, or in `fixed`")
    optional = [one.name for one in op.inputs if one.optional]
    # An input goes by the op's name for it, or by that of its parameter.
    inputs = {one.name: one.name for one in op.inputs if one.name in taken}
    inputs |= {taken[name].name: name for name in inputs}
    declared = {alias: op.signature.input(name) for alias, name in inputs.items()}
    floats = {alias: one.name for alias, one in declared.items() if not (one.below or one.constant)}
    chosen = options.gradients
    scope = replace(
        scope,
        fixed=fixed,
        choices={name: values for name, values in scope.choices.items() if name in taken},
        defaults=tuple(arg.name for arg in op.args if arg.name not in {*taken, *fixed}),
        needs=tuple(name for name in optional if name in taken and is_required(taken[name])),
        without=tuple(name for name in optional if name not in taken),
        gradients=inputs_named("input with a gradient", chosen, floats) if chosen else None,
        overwrites=inputs_named("input to overwrite", options.overwrites, inputs | {"grad": "grad"}),
        out="out" in taken,
        needs_out="out" in taken and is_required(taken["out"]),
        # Kernels for a bundled op seldom give its later outputs, such as the indices of a running maximum.
        outputs=None if op.origin else op.outputs[: 1 + op.signature.sparse],
    )
    passed = [to_parameter(parameter, name) for parameter, name in matched if name not in shapes]
    # A kernel may update running statistics in place. They are judged if it does, or if it returns them.
    updated = {one.name: one.updates for one in op.signature.outputs if one.updates in taken}
    scope = replace(scope, overwrites=(*scope.overwrites, *updated.values()))
    stored = {output: name for output, name in updated.items() if name in scope.needs}
    if not shapes:
        return Binding(scope, passed, stored=stored)
    from opconform.adapters.user.modules import Lender

    # An argument may name a dimension, as `groups` does, whose size the shapes alone leave open.
    pinned = {name: (size,) for name, size in fixed.items() if name in op.signature.dimensions}
    sizes = replace(op.signature, sizes={**op.signature.sizes, **pinned}).measure(shapes, {})
    scope = replace(scope, conditional=True, example_sizes=sizes)
    return Binding(scope, passed, Lender([function], lent), list(shapes), shapes, stored=stored)


def _implied(op: Op, taken: Collection[str]) -> dict[str, Any]:
    absent, implied = _IMPLIED.get("" if op.origin else op.name, ("", {}))
    return {name: value for name, value in implied.items() if not {absent, name} & {*taken}}


def _settings(op: Op, function: Any, fixed: Collection[str]) -> dict[str, Any]:
    """The arguments that a module holds as attributes, as PyTorch's hold `eps` or `stride`."""
    own = vars(getattr(function, "_orig_mod", function)) if is_module(function) else {}
    wanted = {arg.name for arg in op.args} - {*fixed}
    return dict(
        _argument(op, name, value)
        for name, value in own.items()
        if aliases(op).get(name, name) in wanted and isinstance(value, int | float | str | tuple | list)
    )


def _own_state(function: Any) -> dict[str, Any]:
    if not is_module(function):
        return {}
    from opconform.adapters.user.modules import tensors_of

    return tensors_of(function)


def portable(binding: Binding, file: str) -> Binding:
    """A user's own op must reach processes that cannot import the `file` that declares its kernel."""
    op = binding.scope.declaration
    if not op.origin or op.estimate:
        return binding
    inputs = tuple([replace(one, make=one.make and Portable.of(one.make)) for one in op.inputs])
    parts: dict[str, Any] = {one.name: getattr(op, one.name) for one in fields(op)}
    parts |= {name: Portable.of(part) for name, part in parts.items() if callable(part)}
    if op.origin == Op.origin:  # which would not tell it from another file's op of that name
        parts["origin"] = mark_of(file)
    parts["signature"] = replace(op.signature, inputs=inputs)
    return replace(binding, scope=replace(binding.scope, declaration=Op(**parts)))


def _match_parameters(
    op: Op, function: Callable[..., Any], fixed: Collection[str]
) -> list[tuple[inspect.Parameter, str]]:
    """Arguments and optional inputs go by name; the other inputs fill the remaining parameters in order."""
    parameters = [] if is_module(function) else named_parameters(function)
    if not parameters:  # such as the `apply` of an autograd function
        required = [one.name for one in op.inputs if not one.optional]
        return [(inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY), name) for name in required]
    # Where the signature uses the op's own words, their order does not matter. One letter says nothing.
    by_name = {one.name for one in op.inputs if one.optional or len(one.name) > 1}
    by_name |= {"out", *(arg.name for arg in op.args)}
    meant = {one.name: one.name for one in parameters if one.name in by_name}
    known = {alias: name for alias, name in aliases(op).items() if name not in meant}
    meant |= {one.name: known[one.name] for one in parameters if one.name in known}
    waiting = [one for one in op.inputs if one.name not in meant.values()]
    matched = []
    for one in parameters:
        if one.name in meant:
            if meant[one.name] not in fixed or is_required(one):
                matched.append((one, meant[one.name]))
        elif waiting and (is_required(one) or one.default is None or not waiting[0].optional):
            matched.append((one, waiting.pop(0).name))
        elif is_required(one):
            valid = ", ".join([*(given.name for given in op.inputs), *(arg.name for arg in op.args), "out"])
            raise DeclarationError(
                f"nothing can be passed for the parameter {one.name}: {op.name} has {valid}"
            )
    if waiting and not waiting[0].optional:
        raise DeclarationError(f"the function has no parameter for {waiting[0].name}, an input of {op.name}")
    return matched


def to_backward(backward: Callable[..., Any], op: Op, inputs: Iterable[str]) -> list[Passed]:
    """By name where the name is the op's or "result"; the others get the upstream, then the inputs."""
    meanings = dict.fromkeys(("y", "out", "output"), "result") | aliases(op)
    meanings |= {name: name for name in ("grad", "result", *_names(op))}
    parameters = named_parameters(backward)
    named = {meanings.get(one.name) for one in parameters}
    waiting = [name for name in ("grad", *inputs) if name not in named]
    return [
        to_parameter(one, meanings.get(one.name) or waiting.pop(0))
        for one in parameters
        if one.name in meanings or (waiting and is_required(one))
    ]


def _argument(op: Op, name: str, value: Any) -> tuple[str, Any]:
    args = {arg.name: arg for arg in op.args}
    arg = args[checked(f"argument of {op.name}", aliases(op).get(name, name), args)]
    if value is None and arg.default is None:
        return arg.name, None
    if arg.kind == "dtype":
        return arg.name, dtype_of(value)
    if arg.kind == "choice":
        if value not in (valid := (*arg.examples, arg.default)):
            raise DeclarationError(f"{name} must be one of {[one for one in valid if one is not REQUIRED]}")
        return arg.name, value
    array = np.asarray(value)
    kinds, ranks, wanted = _ARGUMENTS[arg.kind]
    if array.ndim not in ranks or (array.size and array.dtype.kind not in kinds):
        raise DeclarationError(f"{name} must be {wanted}, not {value!r}")
    return arg.name, tuple(array.tolist()) if array.ndim else array.item()
