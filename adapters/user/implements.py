"""`opconform.implements`: declare that a function computes an op, and which calls it takes."""

import inspect
import sys
import traceback
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

import numpy as np

from opconform.adapters.expressions import differentiated
from opconform.adapters.names import unknown
from opconform.adapters.scope import Scope
from opconform.reference import OPS, SWITCHES, Call
from opconform.reference.model.dtypes import DTYPES
from opconform.reference.model.layouts import STRIDED
from opconform.reference.model.signature import REQUIRED
from opconform.reference.op import Op

Function = TypeVar("Function", bound=Callable[..., Any])

ALIASES = {"dim": "axis", "keepdim": "keepdims"}
_DTYPE_ALIASES = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}
# For each kind of argument: NumPy's kinds of number, the ranks, and both in words.
_ARGUMENTS = {
    "axes": ("iu", (0, 1), "a whole number, a list of them, or None"),
    "axis": ("iu", (0,), "a whole number"),
    "bool": ("b", (0,), "True or False"),
    "number": ("iuf", (0,), "a number"),
    "numbers": ("iuf", (1,), "a list of numbers"),
}


class DeclarationError(ValueError):
    """`implements` was given something that it cannot use."""


@dataclass(frozen=True)
class Implementation:
    function: Callable[..., Any]
    scope: Scope
    arrays: Literal["numpy", "torch"]
    # For each parameter, the input, argument or "out" that it is given.
    parameters: Mapping[inspect.Parameter, str]
    supports: Callable[[Call], bool] | None
    backward: Callable[..., Any] | None
    backend: str | None
    simulate: bool | None
    namespace: Mapping[str, Any] = field(repr=False, compare=False)  # the globals where it was declared
    files: frozenset[str]  # that were running when it was declared

    @property
    def name(self) -> str:
        return str(getattr(self.function, "__name__", self.scope.op))


DECLARED: list[Implementation] = []


def implements(
    op: str,
    *,
    arrays: Literal["numpy", "torch"] = "numpy",
    dtypes: Iterable[Any] | None = None,
    ndim: int | Iterable[int] | None = None,
    layouts: Iterable[str] | None = None,
    fixed: Mapping[str, Any] | None = None,
    supports: Callable[[Call], bool] | None = None,
    returns: Any = None,
    grad: bool | Iterable[str] | Callable[..., Any] = False,
    backward: Callable[..., Any] | None = None,
    overwrites: Iterable[str] = (),
    edges: bool = True,
    errors: bool = False,
    dialect: Mapping[str, str] | None = None,
    tolerance: str | Mapping[str, float] = "derived",
    backend: str | None = None,
    simulate: bool | None = None,
) -> Callable[[Function], Function]:
    """Declare that the decorated function computes `op`. The function is returned unchanged.

    It takes the op's inputs, then whichever of the op's arguments its signature names. Arguments in
    `fixed` have that value; the rest stay at their defaults. `None` means no restriction. It returns an
    array, or a tuple where the op has several outputs, or writes to a parameter named `out`.

    arrays: what the function takes and returns.
    dtypes, ndim: of the first input.
    layouts: of every tensor; by default all strided ones.
    supports: a predicate on the `Call`, such as `lambda call: call.x.shape[-1] <= 4096`. It has
        `x` (the first input), `inputs` by name, and `args`; a tensor has `shape`, `dtype` and `layout`.
    returns: the result's dtype, if it is not the op's.
    grad: True for autograd; the names of the inputs that get a gradient, if not all do; or a backward
        function of the upstream gradient and the inputs.
    backward: that function, where `grad` holds names.
    overwrites: the inputs that the function may write, and "grad" for the upstream.
    edges: False leaves out the calls that no model would make, such as those with an empty tensor or NaN.
    errors: also try invalid calls, which must raise.
    dialect: the switches on which the function differs from PyTorch.
    backend: its name in reports; by default the file's.
    simulate: whether it sees a simulated GPU where there is no real one; by default if it needs one.
    """
    declared = OPS[_checked("op", op, OPS)]
    _checked("kind of arrays", arrays, ("numpy", "torch"))
    if callable(grad):
        if backward:
            raise DeclarationError("give the backward function once, as `grad` or as `backward`")
        backward = grad
        grad = True
    chosen = None if grad is None or isinstance(grad, bool | int) else _listed(grad)
    grad = bool(chosen or backward or (chosen is None and grad))
    if grad and not backward and arrays != "torch":
        raise DeclarationError('grad=True needs arrays="torch"; with NumPy, give a backward function')
    if grad and not declared.gradient:
        raise DeclarationError(f"{op} has no gradient")
    for name, answer in (dialect or {}).items():
        _checked(f"answer for {name}", answer, SWITCHES[_checked("dialect switch", name, SWITCHES)].answers)
    narrowed = declared_scope(op, dtypes, ndim, layouts, fixed)
    held, sparse = narrowed.fixed, declared.traits.structure == "sparse"

    def declare(function: Function) -> Function:
        parameters = _match_parameters(declared, function, held)
        taken = {name: parameter for parameter, name in parameters.items()}
        for arg in declared.args:
            if arg.default is REQUIRED and arg.name not in taken and arg.name not in held:
                raise DeclarationError(f"{op} needs {arg.name}: name it in the signature, or in `fixed`")
        optional = [one.name for one in declared.inputs if one.optional]
        # An input goes by the op's name for it, or by that of its parameter.
        inputs = {one.name: one.name for one in declared.inputs if one.name in taken}
        inputs |= {taken[name].name: name for name in inputs}
        floats = {alias: name for alias, name in inputs.items() if name != "index"}
        scope = replace(
            narrowed,
            defaults=tuple(arg.name for arg in declared.args if arg.name not in {*taken, *held}),
            needs=tuple(name for name in optional if name in taken and is_required(taken[name])),
            without=tuple(name for name in optional if name not in taken),
            grad=bool(grad),
            gradients=_inputs_named("input with a gradient", chosen, floats) if chosen else None,
            overwrites=_inputs_named("input to overwrite", _listed(overwrites), inputs | {"grad": "grad"}),
            edges=edges,
            out="out" in taken,
            needs_out="out" in taken and is_required(taken["out"]),
            errors=errors,
            outputs=declared.outputs[: 2 if sparse else 1],
            returns=None if returns is None else _dtype(returns),
            dialect=dict(dialect or {}),
            tolerance=tolerance,
            conditional=supports is not None,
            thorough=True,
        )
        caller = sys._getframe(1)
        files = frozenset(frame.f_code.co_filename for frame, _ in traceback.walk_stack(caller))
        DECLARED.append(
            Implementation(
                function,
                scope,
                arrays,
                parameters,
                supports,
                backward,
                backend,
                simulate,
                caller.f_globals,
                files,
            )
        )
        return function

    return declare


def declared_scope(
    op: str,
    dtypes: Iterable[Any] | None,
    ndim: int | Iterable[int] | None,
    layouts: Iterable[str] | None,
    fixed: Mapping[str, Any] | None,
) -> Scope:
    """The valid calls of `op` within these limits, which are as a user wrote them."""
    declared = OPS[_checked("op", op, OPS)]
    sparse = ("coo",) if declared.traits.structure == "sparse" else ()
    ranks = None if ndim is None else tuple(_listed(ndim))
    if not all(type(rank) is int and 0 <= rank <= 32 for rank in ranks or ()):
        raise DeclarationError(f"ndim is a number of dimensions from 0 to 32, or several, not {ndim!r}")
    return Scope(
        op,
        dtypes=None if dtypes is None else tuple(map(_dtype, _listed(dtypes))),
        ndim=ranks,
        layouts=(
            *(_checked("layout", one, STRIDED + sparse) for one in _listed(layouts or STRIDED)),
            *sparse,
        ),
        fixed=dict(_fixed_argument(declared, name, value) for name, value in (fixed or {}).items()),
        errors=False,
    )


def is_required(parameter: inspect.Parameter) -> bool:
    return parameter.default is parameter.empty


def named_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Without annotations, and with `...` for any default but None, so that each can be a key."""
    return [
        inspect.Parameter(
            one.name, one.kind, default=one.default if is_required(one) or one.default is None else ...
        )
        for one in inspect.signature(function).parameters.values()
        if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)
    ]


def _match_parameters(
    op: Op, function: Callable[..., Any], fixed: Collection[str]
) -> dict[inspect.Parameter, str]:
    """Arguments and optional inputs go by name; the other inputs fill the remaining parameters in order."""
    try:
        parameters = named_parameters(function)
    except ValueError:  # a built-in function
        parameters = []
    if not parameters:  # such as a torch.nn.Module, or the `apply` of an autograd function
        required = [one.name for one in op.inputs if not one.optional]
        return {inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY): name for name in required}
    by_name = {"out", *(arg.name for arg in op.args), *(one.name for one in op.inputs if one.optional)}
    named = {one: name for one in parameters if (name := ALIASES.get(one.name, one.name)) in by_name}
    waiting = [one for one in op.inputs if one.name not in named.values()]
    # Where the signature uses the op's own names, their order does not matter.
    for one in parameters:
        if one.name in [wanted.name for wanted in waiting] and one.name not in ("x", "y"):
            named[one] = one.name
    waiting = [one for one in waiting if one.name not in named.values()]
    matched = {}
    for one in parameters:
        if one in named:
            if named[one] not in fixed or is_required(one):
                matched[one] = named[one]
        elif waiting and (is_required(one) or one.default is None or not waiting[0].optional):
            matched[one] = waiting.pop(0).name
        elif is_required(one):
            valid = ", ".join([*(given.name for given in op.inputs), *(arg.name for arg in op.args), "out"])
            raise DeclarationError(
                f"nothing can be passed for the parameter {one.name}: {op.name} has {valid}"
            )
    if waiting and not waiting[0].optional:
        raise DeclarationError(f"the function has no parameter for {waiting[0].name}, an input of {op.name}")
    return matched


def backward_parameters(backward: Callable[..., Any], call: Call) -> dict[inspect.Parameter, str]:
    """By name where the name is the op's or "result"; the others get the upstream, then the inputs."""
    op = call.declaration
    inputs = [one.name for one in op.inputs]
    meanings = {name: name for name in ("grad", "result", *inputs, *call.args)} | ALIASES
    meanings |= {name: "result" for name in ("y", "out", "output") if name not in inputs}
    parameters = named_parameters(backward)
    named = {one: meanings[one.name] for one in parameters if one.name in meanings}
    waiting = [name for name in ("grad", *inputs) if name not in named.values()]
    return {
        one: named.get(one) or waiting.pop(0)
        for one in parameters
        if one in named or (waiting and is_required(one))
    }


def owed_gradients(scope: Scope, call: Call) -> list[str]:
    """The inputs whose gradients the call asks for, and the function gives."""
    return [name for name in differentiated(call) if scope.owes(f"grad.{name}")]


def output_names(call: Call) -> tuple[str, ...]:
    """What the items of a returned tuple are. A sparse result is in the order in which one is made."""
    names = call.declaration.outputs
    return ("indices", "values", "coalesced") if call.x.layout == "coo" and "indices" in names else names


def _fixed_argument(op: Op, name: str, value: Any) -> tuple[str, Any]:
    args = {arg.name: arg for arg in op.args}
    arg = args[_checked(f"argument of {op.name}", ALIASES.get(name, name), args)]
    if value is None and arg.default is None:
        return arg.name, None
    if arg.kind == "dtype":
        return arg.name, _dtype(value)
    array = np.asarray(value)
    kinds, ranks, wanted = _ARGUMENTS[arg.kind]
    if array.ndim not in ranks or (array.size and array.dtype.kind not in kinds):
        raise DeclarationError(f"{name} must be {wanted}, not {value!r}")
    return arg.name, tuple(array.tolist()) if array.ndim else array.item()


def _inputs_named(what: str, given: Iterable[Any], names: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(sorted({names[_checked(what, one, names)] for one in given}))


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _dtype(given: Any) -> str:
    """The name of a dtype given as text, or as NumPy's, torch's or Triton's own object."""
    name = np.dtype(given).name if isinstance(given, type) else str(given).removeprefix("torch.")
    return _checked("dtype", _DTYPE_ALIASES.get(name, name), DTYPES)


def _checked(what: str, name: Any, valid: Collection[str]) -> str:
    if isinstance(name, str) and name in valid:
        return name
    raise DeclarationError(unknown(what, str(name), valid))
