"""What a formula takes, and how its kernel gets the same. Nothing is run here."""

import functools
import inspect
import keyword
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from opconform.adapters.names import unknown
from opconform.adapters.user import modules
from opconform.adapters.user.binding import (
    Passed,
    all_parameters,
    is_required,
    mapped,
    mark_of,
    named_parameters,
)
from opconform.adapters.user.inputs import Input, declared
from opconform.adapters.user.options import DeclarationError, Example, Options, dtype_of

# A call uses these names for other tensors, or Python does.
_RESERVED = frozenset({"grad", "out", "result", "self", *keyword.kwlist})


@dataclass
class Reading:
    function: Callable[..., Any]
    # What the formula's caller passes, in the formula's order: a name, or a list or dict of names.
    given: dict[str, Any] = field(default_factory=dict)
    positional: list[str] = field(default_factory=list)  # the keys of `given` that have no keyword
    same_form: bool = False  # the kernel gets those by position, whatever its names
    inputs: dict[str, Input] = field(default_factory=dict)
    example: dict[str, Any] = field(default_factory=dict)  # tensors, by input
    choices: dict[str, list[Any]] = field(default_factory=dict)  # by argument
    state: dict[str, Any] = field(default_factory=dict)  # a module's own tensors, by input
    paths: dict[str, str] = field(default_factory=dict)  # the input at each path in the module
    aliases: dict[str, str] = field(default_factory=dict)  # the input for each name that a user may write

    def new_name(self, wanted: str) -> str:
        name = modules.identifier(wanted)
        while name in _RESERVED or name in self.inputs or name in self.choices:
            name += "_"
        return name

    def add_input(self, wanted: str) -> str:
        self.inputs[name := self.new_name(wanted)] = Input()
        self.aliases |= {wanted: name, name: name}
        return name

    def add_argument(self, wanted: str, values: list[Any]) -> str:
        self.choices[name := self.new_name(wanted)] = values
        return name

    def has_tensors(self, key: str) -> bool:
        return not (isinstance(self.given[key], str) and self.given[key] in self.choices)

    @property
    def passed(self) -> list[Passed]:
        """To the formula. An argument that it does not name is for the kernel alone."""
        taken = [key for key in self.given if key in self.positional or takes(self.function, key)]
        return [Passed(None if key in self.positional else key, self.given[key]) for key in taken]


def takes(function: Callable[..., Any], name: str) -> bool:
    own = all_parameters(function)
    return not own or any(one.name == name or one.kind is one.VAR_KEYWORD for one in own)


def _unwrapped(formula: Any) -> Any:
    module = modules.module_of(formula)
    return getattr(formula, "_torchdynamo_orig_callable", formula) if module is None else module


def read(formula: Callable[..., Any], options: Options) -> Reading:
    if isinstance(formula, type):
        raise DeclarationError(
            f"the formula is the class {formula.__name__}; give an instance, or a function"
        )
    if options.inputs is None and options.example is None:
        raise DeclarationError('a formula needs `inputs`, such as {"x": "rows cols"}, or an `example`')
    if options.common["errors"]:
        raise DeclarationError("a formula does not say which calls are invalid, so `errors` does not apply")
    reading = Reading(_unwrapped(formula), same_form=isinstance(options.example, Example))
    own = named_parameters(reading.function)
    state = modules.state_of(reading.function) if modules.module_of(formula) is not None else {}
    described = _described(options.inputs, reading.function)
    if options.example is not None:
        _read_example(reading, options.example)
    else:
        _read_inputs(
            reading,
            [
                n
                for n in described
                if n not in {*state, *map(modules.identifier, state)} or n in [one.name for one in own]
            ],
        )
    for name, values in {**{n: [value] for n, value in options.fixed.items()}, **options.args}.items():
        if name in reading.given and reading.has_tensors(name):
            raise DeclarationError(f"{name} is an input, so `args` cannot give it values")
        if name in reading.given:
            first = reading.choices[reading.given[name]]
            first += [value for value in values if repr(value) != repr(first[0])]
        else:
            reading.given[name] = reading.add_argument(name, list(values))
    for name in {"atol", "rtol"} & reading.given.keys() - {one.name for one in own}:
        raise DeclarationError(f"leave out {name}: the tolerance is derived from the formula")
    for one in own:
        if is_required(one) and one.name not in reading.given and own.index(one) >= len(reading.positional):
            raise DeclarationError(
                f"the formula needs {one.name}: describe it in `inputs`, or give its values in `args`"
            )
    order = [*reading.positional, *[one.name for one in own], *reading.given]
    reading.given = {key: reading.given[key] for key in sorted(reading.given, key=order.index)}
    if not reading.inputs:
        raise DeclarationError("a formula needs at least one tensor as input")
    for path, tensor in state.items():
        tied = [name for name, other in reading.state.items() if other is tensor]
        reading.paths[path] = name = tied[0] if tied else reading.add_input(path)
        reading.state[name] = tensor
    for name, given in described.items():
        if name not in reading.aliases:
            raise DeclarationError(unknown("input", name, reading.aliases))
        reading.inputs[reading.aliases[name]] = given
    for name, given in reading.inputs.items():
        declared(name, given)
        if given.dims is None and name not in reading.example and name not in reading.state:
            raise DeclarationError(f'the input {name} needs its dimensions, as in Input("rows cols")')
    return reading


def _described(inputs: Any, function: Callable[..., Any]) -> dict[str, Input]:
    if isinstance(inputs, list | tuple):
        inputs = dict(zip(_positional_names(function, len(inputs)), inputs, strict=True))
    if not (
        inputs is None
        or (isinstance(inputs, Mapping) and all(isinstance(key, str) and key for key in inputs))
    ):
        raise DeclarationError(f'inputs is a mapping by name, such as {{"x": "rows cols"}}, not {inputs!r}')
    return {
        name: one if isinstance(one, Input) else Input(_text(one)) for name, one in (inputs or {}).items()
    }


def _text(dims: Any) -> Any:
    return (
        " ".join(["..." if one is ... else str(one) for one in dims])
        if isinstance(dims, list | tuple)
        else dims
    )


def _positional_names(function: Callable[..., Any], count: int) -> list[str]:
    own = all_parameters(function)
    names = [one.name for one in own if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]
    if count > len(names) and own and not any(one.kind is one.VAR_POSITIONAL for one in own):
        raise DeclarationError(f"the formula takes ({', '.join(names)}), but is given {count} arguments")
    spare = [
        name
        for name in ("x", "y", "z", *[f"input_{at + 1}" for at in range(3, count + 3)])
        if name not in names
    ]
    return [*names, *spare][:count]


def _read_inputs(reading: Reading, names: Sequence[str]) -> None:
    function = reading.function
    own = {one.name: one for one in named_parameters(function)}
    strange = [name for name in names if name not in own]
    kinds = {one.kind for one in all_parameters(function)}
    # Nobody need know that `F.silu` calls its input "input".
    if strange and (not kinds or inspect.Parameter.VAR_POSITIONAL in kinds or _is_torchs(function)):
        reading.positional = list(names)
    elif strange and inspect.Parameter.VAR_KEYWORD not in kinds:
        raise DeclarationError(unknown("parameter of the formula", strange[0], own))
    else:
        reading.positional = [n for n, one in own.items() if n in names and one.kind is one.POSITIONAL_ONLY]
    reading.given = {name: reading.add_input(name) for name in names}


def _is_torchs(function: Any) -> bool:
    return str(getattr(_innermost(function), "__module__", "")).partition(".")[0] == "torch"


def _read_example(reading: Reading, example: Any) -> None:
    if not isinstance(example, Example):
        listed = tuple(example) if isinstance(example, list | tuple) else (example,)
        example = Example((), example) if isinstance(example, Mapping) else Example(listed, {})
    reading.positional = _positional_names(reading.function, len(example.positional))

    def leaves(name: str, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            reading.example[name := reading.add_input(name)] = _checked_tensor(name, value)
            return name
        found: list[Any] = []
        mapped(value, found.append)
        if not any(isinstance(one, torch.Tensor) for one in found):
            return reading.add_argument(name, [value])
        if isinstance(value, dict):
            return {key: leaves(f"{name}_{key}", one) for key, one in value.items()}
        return type(value)([leaves(f"{name}_{at}", one) for at, one in enumerate(value)])

    for name, value in [*zip(reading.positional, example.positional, strict=True), *example.keywords.items()]:
        if name in reading.given:
            raise DeclarationError(f"the example gives {name} twice")
        reading.given[name] = leaves(name, value)


def _checked_tensor(name: str, tensor: Any) -> Any:
    if tensor.layout is not torch.strided or tensor.is_meta or tensor.is_nested or not tensor.numel():
        raise DeclarationError(f"the example's {name} must be a dense tensor that holds some values")
    try:
        dtype_of(tensor.dtype)
    except DeclarationError:
        raise DeclarationError(
            f"the example's {name} is {tensor.dtype}, which cannot be judged yet"
        ) from None
    return tensor


def _innermost(function: Any) -> Any:
    while isinstance(function := _unwrapped(function), functools.partial):
        function = function.func
    return function


def name_of(formula: Any, kernel: Any) -> str:
    """A lambda goes by its kernel's name."""
    names = [getattr(one, "__name__", type(one).__name__) for one in map(_innermost, (formula, kernel))]
    return next((re.sub(r"\W", "_", name) for name in names if name != "<lambda>"), "formula")


def origin_of(formula: Any, declaring: str, number: int) -> str:
    """Tells the formula from others of its name, in any process. `number` counts those declared earlier."""
    inner = _innermost(formula)
    module = modules.module_of(inner)
    code = getattr(inner if module is None else module.forward, "__code__", None)
    file = code.co_filename if code else ""
    # Anything but a plain function may have been set up by the file that declares it.
    plain = inner is formula and inspect.isroutine(inner) and not getattr(inner, "__closure__", None)
    place = f"{Path(file).name}:{code.co_firstlineno}" if code else "torch"
    return f"{place} {mark_of(file, *[declaring] * (not plain))}{number}"
