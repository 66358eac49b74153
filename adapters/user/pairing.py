"""How a kernel gets what its formula takes: by its parameters, or through a module."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from opconform.adapters.names import unknown
from opconform.adapters.user import modules, signatures
from opconform.adapters.user.binding import Holding, Passed, all_parameters, is_required, named_parameters
from opconform.adapters.user.options import DeclarationError
from opconform.adapters.user.reading import Reading, takes
from opconform.adapters.user.trials import Formula
from opconform.reference.model.signature import Arg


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


def paired(reading: Reading, kernel: Callable[..., Any]) -> Pair:
    passed, held = to_kernel(reading, kernel)
    args, objects = signatures.arguments(reading)
    formula, own = Formula(reading.function, reading.passed, objects), modules.module_of(kernel)
    shapes = {}
    if modules.module_of(reading.function) is not None:
        borrowers = _borrowers(reading, kernel, held)
        held = [name for name in held if name in reading.inputs]
        lent = {path: name for path, name in reading.paths.items() if name in held}
        copy = modules.without_state(reading.function, reading.paths)
        formula = replace(formula, function=copy, holding=modules.Lender([copy], reading.paths))
    else:
        borrowers, offered = ([], {}) if own is None else ([own], modules.tensors_of(own))
        lent = {path: name for path in offered if (name := modules.identifier(path)) in held}
        shapes = {name: tuple(offered[path].shape) for path, name in lent.items()}
    needs_out = any(one.name == "out" and is_required(one) for one in named_parameters(kernel))
    lender = modules.Lender(borrowers, lent) if borrowers else None
    return Pair(reading, formula, args, passed, lender, held, shapes, needs_out)


def _borrowers(reading: Reading, kernel: Callable[..., Any], held: Collection[str]) -> list[Any]:
    """A buffer that the kernel does without stops being an input: it is part of what the formula computes."""
    wanted = {path: reading.state[name] for path, name in reading.paths.items() if name in held}
    parameters = {path: one for path, one in wanted.items() if isinstance(one, torch.nn.Parameter)}
    borrowers = modules.borrowers(kernel, parameters, wanted)
    offered = {reading.paths.get(path) for one in borrowers for path in modules.tensors_of(one)}
    for name in {reading.paths[path] for path in wanted} - offered:
        del reading.inputs[name], reading.state[name]
    reading.paths = {path: name for path, name in reading.paths.items() if name in reading.state}
    return borrowers


def to_kernel(reading: Reading, kernel: Callable[..., Any]) -> tuple[list[Passed], list[str]]:
    """What the kernel is passed, and the inputs that must reach it through a module instead."""
    module, kinds = modules.module_of(kernel), {one.kind for one in all_parameters(kernel)}
    own = {one.name: one for one in named_parameters(kernel)}
    offered = {} if module is None else modules.tensors_of(module)
    held = [name for name in map(modules.identifier, offered) if name in reading.given and name not in own]
    waiting = [key for key in reading.given if key not in held]
    ordered = [
        key
        for key in waiting
        if key in reading.positional or (reading.has_tensors(key) and not reading.same_form)
    ]
    matched: dict[str, Any] = {"out": "out"} if "out" in own and "out" not in reading.given else {}
    by_name = not reading.same_form and all(key in own for key in ordered if reading.has_tensors(key))
    for key in [key for key in waiting if key in own and (by_name or key not in ordered)]:
        matched[key] = reading.given[key]
        waiting.remove(key)
    matched |= {name: name for name in reading.state if name in own and name not in matched}
    for name, one in own.items():
        if name not in matched and waiting and one.kind is not one.KEYWORD_ONLY:
            key = next((key for key in waiting if key in ordered), waiting[0])
            if (key in ordered and not by_name) or (is_required(one) and name not in _defaults(reading)):
                matched[name] = reading.given[key]
                waiting.remove(key)
    passed = _in_order(own, _completed(reading, own, matched))
    # Neither an autograd function's `apply` nor a C++ function without names takes keywords.
    unnamed = isinstance(getattr(kernel, "__self__", None), type) or "(arg0: " in (kernel.__doc__ or "")
    for key in waiting:
        if (not kinds or inspect.Parameter.VAR_POSITIONAL in kinds) and (key in ordered or unnamed):
            passed.append(Passed(None, reading.given[key]))
        elif not kinds or inspect.Parameter.VAR_KEYWORD in kinds:
            passed.append(Passed(key, reading.given[key]))
        else:
            _check_unneeded(reading, key, own)
    return passed, held + [name for name in reading.state if name not in matched.values()]


def _defaults(reading: Reading) -> dict[str, Any]:
    own = named_parameters(reading.function)[len(reading.positional) :]
    return {one.name: one.default for one in own if not is_required(one) and one.name not in reading.given}


def _completed(
    reading: Reading, own: Mapping[str, inspect.Parameter], matched: dict[str, Any]
) -> dict[str, Any]:
    """What else the kernel requires: a default of the formula's, or the module's parameters in order."""
    defaults = _defaults(reading)
    for name in [
        name for name, one in own.items() if is_required(one) and name in defaults.keys() - matched.keys()
    ]:
        matched[name] = reading.add_argument(name, [defaults[name]])
    missing = [name for name, one in own.items() if is_required(one) and name not in matched]
    state = [name for name in reading.state if name not in matched]
    if missing and len(missing) != len(state):
        valid = ", ".join([*reading.given, *reading.state, "out"])
        raise DeclarationError(
            f"nothing can be passed for the kernel's parameter {missing[0]}: the formula has {valid}"
        )
    return matched | dict(zip(missing, state, strict=False))


def _in_order(own: Mapping[str, inspect.Parameter], matched: Mapping[str, Any]) -> list[Passed]:
    """By position as far as may be, since a wrapper need not keep the names."""
    passed, gap = [], False
    for name, one in own.items():
        gap = gap or name not in matched or one.kind is one.KEYWORD_ONLY
        passed += [Passed(name if gap else None, matched[name])] if name in matched else []
    return passed


def _check_unneeded(reading: Reading, key: str, own: Collection[str]) -> None:
    """A kernel may have the one value of an argument built in."""
    if reading.has_tensors(key):
        raise DeclarationError(f"the kernel has no parameter for {key}, an input of the formula")
    if key not in reading.positional and not takes(reading.function, key):
        valid = {*own, *[one.name for one in named_parameters(reading.function)]}
        raise DeclarationError(unknown("argument", key, sorted(valid)))
    if len(reading.choices[reading.given[key]]) > 1:
        raise DeclarationError(f"args has several values for {key}, but the kernel has no parameter for it")
