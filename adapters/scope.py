"""A scope: the calls of one op that a backend declares it takes. Probes are built for it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from opconform.reference import Call, InvalidCall, MalformedCall, Tensor
from opconform.reference.model.call import BY_NAME, SCALAR, list_name
from opconform.reference.model.catalogue import declaration_of
from opconform.reference.model.dimensions import group_of
from opconform.reference.model.dtypes import DTYPES, ON_REQUEST
from opconform.reference.model.layouts import STRIDED
from opconform.reference.model.placement import shares_elements
from opconform.reference.model.signature import Signature
from opconform.reference.op import Op


@dataclass(frozen=True)
class Scope:
    op: str
    dtypes: Collection[str] | None = None  # of the first tensor; None is any but float8 and complex
    ndim: Collection[int] | None = None  # of the first input, and of any that broadcasts; None is any
    layouts: Collection[str] = (*STRIDED, "coo")  # "any" also means that negative dimensions can be said
    fixed: Mapping[str, Any] = field(default_factory=dict)  # arguments that must have this value
    defaults: Collection[str] = ()  # arguments that must be at their defaults
    needs: Collection[str] = ()  # optional inputs that must be there
    without: Collection[str] = ()  # optional inputs that must not
    grad: bool = False
    gradients: Collection[str] | None = None  # the inputs that get one; None is every float input
    out: bool = False  # takes a destination
    needs_out: bool = False  # is given one even where the case has none
    errors: bool = True  # must refuse invalid calls; if false, they are not tried
    outputs: Collection[str] | None = None  # the outputs that it must give; None is all
    returns: str | None = None  # a result dtype other than the op's
    dialect: Mapping[str, str] = field(default_factory=dict)  # on top of the backend's
    tolerance: Any = "derived"  # as in a case file; for the cases that set none
    conditional: bool = False  # a user's predicate narrows it further
    thorough: bool = False  # gets probes of its own at full strength, not the set that libraries share
    overwrites: Collection[str] = ()  # the inputs that it may write, and "grad" for the upstream
    edges: bool = True  # also takes the calls that no model would make
    kernel: str = field(default="", compare=False)  # the name of a user's function, unique in its backend
    choices: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)  # the only values of some arguments
    example_sizes: Mapping[str, int] = field(default_factory=dict)  # at which a formula is known to run
    scalars: Collection[str] = ()  # the inputs that may be Python numbers
    compiled: bool = False  # each new shape costs a compilation, so it gets fewer probes below `deep`
    declaration: Op = field(default=BY_NAME, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "declaration", declaration_of(self.op, self.declaration))

    @property
    def pinned(self) -> set[str]:
        """The arguments whose values are the backend's to choose."""
        return {*self.fixed, *self.defaults, *self.choices}

    def owes(self, output: str) -> bool:
        """Whether an answer must hold this output, such as "indices" or "grad.weight"."""
        if output.startswith("grad."):
            return self.gradients is None or list_name(output.removeprefix("grad.")) in self.gradients
        return self.outputs is None or output in self.outputs

    def may_write(self, tensor: str) -> bool:
        return ("grad" if tensor.startswith("upstream.") else list_name(tensor)) in self.overwrites

    def _unnamed_dtype(self, call: Call) -> str | None:
        """A dtype of the call that the scope would have to name, and does not."""
        named, signature = DTYPES if self.dtypes is None else self.dtypes, self.declaration.signature
        if call.typical.dtype not in named:
            return call.typical.dtype
        for name, tensor in call.inputs.items():
            if tensor.dtype in ON_REQUEST and tensor.dtype not in named:
                declared = signature.input(name).dtypes
                if declared[0] not in ON_REQUEST and tensor.dtype not in self._asked(call):
                    return tensor.dtype
        for arg in signature.args:
            dtype = call.args[arg.name] if arg.kind == "dtype" else None
            if dtype in ON_REQUEST and dtype not in named and dtype not in self._asked(call):
                return str(dtype)
        return None

    def _asked(self, call: Call) -> list[Any]:
        """The values that the scope names for the op's dtype arguments, and for its result."""
        names = [arg.name for arg in call.declaration.args if arg.kind == "dtype"]
        chosen = [one for name in names for one in (self.fixed.get(name), *self.choices.get(name, ()))]
        return [self.returns, *chosen]

    def excludes(self, call: Call) -> str | None:
        """Why the call is outside this scope, if it is."""
        x, signature = call.x, self.declaration.signature
        if dtype := self._unnamed_dtype(call):
            return f"does not take {dtype}"
        for name, tensor in call.inputs.items():
            if tensor.layout == SCALAR:
                if name not in self.scalars:
                    return f"does not take a Python number for {name}"
            elif (
                self.ndim is not None
                and tensor.ndim not in self.ndim
                and (tensor is x or _has_own_rank(signature, name))
            ):
                return f"does not take {tensor.ndim}-D inputs"
        if call.grad and not self.grad:
            return "has no gradient"
        if call.out and not self.out:
            return "takes no destination"
        for part in (*call.inputs.values(), call.out, call.grad):
            if part is not None and part.layout not in self.layouts and part.layout != SCALAR:
                return f"does not take the layout {part.layout}"
            if part is not None and part.shape and min(part.shape) < 0 and "any" not in self.layouts:
                return "cannot express a negative dimension"
        for name, tensor in call.tensors.items() if self.overwrites else ():
            if self.may_write(name) and _shares_elements(tensor):
                return f"overwrites {name}, whose elements must then not share memory"
        for name, tensor in call.inputs.items() if self.declaration.origin else ():
            if signature.input(name).make and _shares_elements(tensor):
                return f"needs {name} as it is made, so its elements must not share memory"
        for name in self.needs:
            if name not in call.inputs:
                return f"needs {name}"
        for name in self.without:
            if name in call.inputs:
                return f"takes no {name}"
        for name, value in self.fixed.items():
            if not same_argument(signature, name, call.args[name], value, x.ndim):
                return f"takes only {name}={value}"
        for name, values in self.choices.items():
            if not any(same_argument(signature, name, call.args[name], one, x.ndim) for one in values):
                return f"does not take {name}={call.args[name]}"
        for name in self.defaults:
            if not same_argument(signature, name, call.args[name], _default(call, name), x.ndim):
                return f"takes no argument {name}"
        return _excluded_size(signature, call) if signature.sizes else None


def _has_own_rank(signature: Signature, tensor: str) -> bool:
    return any(term.variadic and term.dim.broadcasts for term in signature.input(tensor).terms)


def _shares_elements(tensor: Tensor) -> bool:
    return tensor.layout == "broadcast" or shares_elements(tensor.shape, tensor.layout, tensor.strides)


def _excluded_size(signature: Signature, call: Call) -> str | None:
    try:
        sizes = call.sizes
    except InvalidCall:
        return None
    for name, size in sizes.items():
        if size not in signature.sizes.get(group_of(name), (size,)):
            return f"does not take {name}={size}"
    return None


def _default(call: Call, name: str) -> Any:
    others = {other: value for other, value in call.args.items() if other != name}
    try:
        return call.declaration.bind(others, call.x.dtype, call.x.shape)[name]
    except MalformedCall:
        return ...


def same_argument(signature: Signature, name: str, given: Any, wanted: Any, ndim: int) -> bool:
    if not (signature.axis and signature.axis.name == name) or wanted is ...:
        return bool(given == wanted)
    return _normalised(given, ndim) == _normalised(wanted, ndim)


def _normalised(axis: Any, ndim: int) -> list[int]:
    named = range(ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    return sorted(one + ndim if -ndim <= one < 0 else one for one in named)
