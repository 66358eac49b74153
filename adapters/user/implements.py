"""`opconform.implements`: declare that a function computes an op or a formula, and which calls it takes."""

import functools
import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

from opconform.adapters.scope import Scope
from opconform.adapters.user import named
from opconform.adapters.user.binding import Binding
from opconform.adapters.user.options import (
    DeclarationError,
    Options,
    checked,
    dtype_of,
    dtypes_of,
    listed,
    mapping,
    ranks_of,
    sizes_of,
    values_to_try,
)
from opconform.reference import SWITCHES, Call
from opconform.reference.op import Op

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Implementation:
    function: Callable[..., Any]
    op: str
    # A formula is first run when its kernel is about to be judged, and not when its file is imported.
    bind: Callable[[], Binding]
    arrays: Literal["numpy", "torch"]
    options: Options
    backward: Callable[..., Any] | None = None
    backend: str | None = None
    simulate: bool | None = None
    formula: Any = None
    namespace: Mapping[str, Any] = field(
        default_factory=dict, repr=False
    )  # the globals where it was declared
    files: frozenset[str] = frozenset()  # that were running when it was declared
    place: str = ""  # of the declaration, as "file:line"
    label: str = ""  # its name, made unique in its backend
    loader: str = ""  # a script's expression for it, if importing its file does not declare it

    @property
    def name(self) -> str:
        return str(getattr(self.function, "__name__", self.op))

    @property
    def supports(self) -> Callable[[Call], bool] | None:
        return self.options.supports

    @functools.cached_property
    def binding(self) -> Binding:
        """Raises DeclarationError."""
        return self.bind()

    @functools.cached_property
    def scope(self) -> Scope:
        return replace(self.binding.scope, kernel=self.label)


DECLARED: list[Implementation] = []


def implements(
    op: str | Op | Callable[..., Any],
    *,
    inputs: Any = None,
    example: Any = None,
    sizes: Mapping[str, int | Iterable[int]] | None = None,
    args: Mapping[str, Any] | None = None,
    arrays: Literal["numpy", "torch"] | None = None,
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

    `op` is a formula, which is a PyTorch function or module; or the name of a bundled op; or an `Op`.
    The function takes the op's inputs, then whichever of the op's arguments its signature names. It returns
    an array, or a tuple where the op has several outputs, or writes to a parameter named `out`.
    `None` means no restriction.

    inputs: for a formula, each input's dimensions, such as `{"x": "rows cols"}`, or its `opconform.Input`.
    example: for a formula, the arguments of one call, from which its inputs are worked out.
    sizes: for a formula, the list or range that a dimension may take.
    args: for each argument, the values to try.
    arrays: what the function takes and returns; by default "torch" for a formula, and else "numpy".
    dtypes, ndim: of the first input.
    layouts: of every tensor; by default all strided ones.
    fixed: arguments that always have one value. Those that are not named anywhere stay at their defaults.
    supports: a predicate on the `Call`, such as `lambda call: call.x.shape[-1] <= 4096`. It has `x` (the
        first input), `inputs` by name, `sizes` and `args`; a tensor has `shape`, `dtype` and `layout`.
    returns: the result's dtype, if it is not the op's. For a formula, also a list with one for each output.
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
    if callable(grad):
        if backward:
            raise DeclarationError("give the backward function once, as `grad` or as `backward`")
        backward = grad
        grad = True
    for name, given in (("supports", supports), ("backward", backward)):
        if given is not None and not callable(given):
            raise DeclarationError(f"{name} is a function, not {given!r}")
    chosen = None if grad is None or isinstance(grad, bool | int) else listed(grad)
    grad = bool(chosen or backward or (chosen is None and grad))
    dialect = dict(mapping("dialect", dialect, '{"flush_subnormals": "not_float16"}'))
    for name, answer in dialect.items():
        checked(f"answer for {name}", answer, SWITCHES[checked("dialect switch", name, SWITCHES)].answers)
    each = returns if isinstance(returns, list | tuple) and returns else [returns]
    returns, *later = [None if one is None else dtype_of(one) for one in each]
    if later and not callable(op):
        raise DeclarationError("returns is one dtype here; only a formula takes one for each output")
    common = {"grad": grad, "edges": edges, "errors": errors, "returns": returns, "thorough": True}
    options = Options(
        dtypes_of(dtypes),
        ranks_of(ndim),
        tuple(listed(layouts)) if layouts else None,
        mapping("fixed", fixed, '{"axis": -1}'),
        values_to_try(args),
        supports,
        grad,
        chosen,
        tuple(listed(overwrites)),
        common | {"dialect": dialect, "tolerance": tolerance},
        inputs,
        example,
        sizes_of(sizes),
        not backward,
        tuple(later),
    )
    formula = op if callable(op) else None
    kind: Any = checked(
        "kind of arrays", arrays or ("numpy" if formula is None else "torch"), ("numpy", "torch")
    )
    binder = _formula_binder(op, options, kind) if callable(op) else _op_binder(op, options)
    if grad and not backward and kind != "torch":
        raise DeclarationError('grad=True needs arrays="torch"; with NumPy, give a backward function')

    def declare(function: Function) -> Function:
        if not callable(function):
            raise DeclarationError(f"a kernel is a function or a module, not {function!r}")
        stack = list(traceback.walk_stack(sys._getframe(1)))
        caller, line = next(
            (one for one in stack if one[0].f_globals.get("__package__") != "opconform"), stack[0]
        )
        name, bind = binder(function, caller.f_code.co_filename)
        files = frozenset(frame.f_code.co_filename for frame, _ in stack)
        where = caller.f_globals, files, f"{caller.f_code.co_filename}:{line}"
        DECLARED.append(
            Implementation(function, name, bind, kind, options, backward, backend, simulate, formula, *where)
        )
        return function

    return declare


# From a function and the file that declares it to the op's name, and to how the function is bound.
_Binder = Callable[[Callable[..., Any], str], tuple[str, Callable[[], Binding]]]


def _op_binder(op: str | Op, options: Options) -> _Binder:
    scope = named.narrowed(named.declaration(op), options)
    return lambda function, file: (
        scope.op,
        functools.partial(named.portable, named.bind(scope, function, options), file),
    )


def _formula_binder(formula: Callable[..., Any], options: Options, arrays: str) -> _Binder:
    if arrays != "torch":
        raise DeclarationError("the kernel of a formula takes torch tensors, so leave `arrays` out")
    if not importlib.util.find_spec("torch"):
        raise DeclarationError("a formula is a PyTorch function, and torch is not installed")
    from opconform.adapters.user import examining, pairing, reading

    reading.read(formula, options)  # for the mistakes that show without running anything

    def binder(function: Callable[..., Any], file: str) -> tuple[str, Callable[[], Binding]]:
        pairing.to_kernel(reading.read(formula, options), function)
        name = reading.name_of(formula, function)
        earlier = [one.formula for one in DECLARED if one.op == name and one.formula is not None]
        origin = reading.origin_of(formula, file, [*earlier, formula].index(formula))
        return name, lambda: examining.bind(name, origin, reading.read(formula, options), function, options)

    return binder
