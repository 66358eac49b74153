"""A formula's inputs and arguments as a signature, and sizes at which it runs."""

import itertools
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opconform.adapters.names import unknown
from opconform.adapters.user import examples, inputs, structures
from opconform.adapters.user.binding import named_parameters
from opconform.adapters.user.options import DeclarationError, Options, dtype_of
from opconform.adapters.user.reading import Reading
from opconform.adapters.user.trials import Formula, Trials, points
from opconform.reference import InvalidCall, UndefinedCall
from opconform.reference.model.dtypes import FLOATS, NUMPY, dtype_name
from opconform.reference.model.signature import REQUIRED, Arg, Input, Signature, Sizes, T

_USUAL_DTYPES = ("float16", "bfloat16", "float32")
_MOST_POINTS = 1500


def arguments(reading: Reading) -> tuple[tuple[Arg, ...], dict[str, dict[Any, Any]]]:
    """And for each argument the values that a case file could not hold, by the text that stands for them."""
    args, objects = [], {}
    defaults = {one.name: one.default for one in named_parameters(reading.function)}
    for name, values in reading.choices.items():
        labels: dict[Any, Any] = {}
        for value in values:
            label = _label(value)
            while label in labels and not _is_plain(value):
                label = f"{label}_"
            labels[label] = value
        usual = [
            label
            for label, value in labels.items()
            if len(labels) == 1 or repr(value) == repr(defaults.get(name, ...))
        ]
        args.append(Arg(name, "choice", (*usual, REQUIRED)[0], tuple(labels)))
        if others := {label: value for label, value in labels.items() if not _is_plain(value)}:
            objects[name] = others
    return tuple(args), objects


def _is_plain(value: Any) -> bool:
    if type(value) is tuple:
        return all(type(one) is not tuple and _is_plain(one) for one in value)
    return value is None or (type(value) in (bool, int, float, str) and value == value)


def _label(value: Any) -> Any:
    if _is_plain(value):
        return value
    if isinstance(value, list | tuple) and _is_plain(tuple(value)):
        return tuple(value)
    text = getattr(value, "__name__", None) or re.sub(r" at 0x\w+", "", str(value))
    return text if len(text) <= 40 and text.isprintable() else type(value).__name__


def described(
    reading: Reading, formula: Formula, args: tuple[Arg, ...], fixed: Collection[str], options: Options
) -> tuple[Trials, tuple[str, ...], dict[str, int], dict[str, int]]:
    """Trials whose signature lacks only its outputs; the dtypes to judge; small sizes at which the formula
    runs; and the example's sizes, or else those again. `fixed` has the inputs whose shapes a module sets."""
    tensors, first = reading.example | reading.state, {arg.name: arg.examples[0] for arg in args}
    known = {name: inputs.declared(name, given) for name, given in reading.inputs.items()}
    for name, dims in _dimensions(reading, formula, first, known, fixed).items():
        known[name] = replace(known[name], dims=dims)
    signature = _with_makers(reading, _signature(tuple(known.values()), args, options))
    sizes = _measured(signature, tensors, first) if reading.example else {}
    signature, dtypes = _with_dtypes(reading, signature, options)
    open_inputs = [one for one in signature.inputs if one.is_data and one.name in tensors]
    shown = [one for one in open_inputs if one.name in reading.example]
    seen = {one.name: examples.some_values(tensors[one.name]) for one in shown}
    guesses = [examples.first_guess(one, signature, reading.example) for one in shown]
    trials = Trials(formula, signature, dtypes[0], first, seen).with_inputs(*guesses)
    hints = sorted({size for one in reading.state.values() for size in one.shape if size > 1})[:8]
    trials, point = _working(trials, dtypes, options, hints, sizes)
    refined = []
    for one in [trials.signature.input(one.name) for one in open_inputs]:
        if one.name in reading.state and (near := examples.weight_range(tensors[one.name])):
            refined.append(replace(one, values=near))
        elif one.name in reading.example or trials.dtype_of(one) in FLOATS:
            refined.append(examples.refined(one, trials, point, tensors, sizes))
    trials = trials.with_inputs(*refined)
    if trials.shapes_at(point) is None:
        trials, point = _working(trials, dtypes, options, hints, sizes)
    taken = [dtype for dtype in dtypes if replace(trials, dtype=dtype).shapes_at(point) is not None]
    for dtype in dtypes if options.dtypes else ():
        if dtype not in taken:
            replace(trials, dtype=dtype).explained(point)
    trials, constants = _with_named_constants(_pinned(trials, point, hints))
    return trials, tuple(taken) or dtypes, point | constants, (sizes or point) | constants


def _dimensions(
    reading: Reading,
    formula: Formula,
    args: Mapping[str, Any],
    known: Mapping[str, Input],
    fixed: Collection[str],
) -> dict[str, str]:
    """Of the inputs for which the user gave none."""
    missing = [name for name, given in reading.inputs.items() if given.dims is None]
    found = {name: " ".join(map(str, reading.state[name].shape)) for name in missing if name in reading.state}
    if missing != list(found):
        kept = {
            name: one
            for name, one in (reading.example | reading.state).items()
            if name in fixed or name in reading.state
        }
        axes = examples.dimensions(formula, args, reading.example, kept)
        found |= examples.merged(axes, {name: known[name] for name in axes if name not in missing})
    return found


def _signature(declared: tuple[Input, ...], args: tuple[Arg, ...], options: Options) -> Signature:
    dimensions = {name: None for one in declared for term in one.terms for name in term.dim.names}
    limits = [name for one in declared if one.below for name in one.limit.names]
    for name in limits:
        if name not in dimensions and len(options.sizes.get(name, ())) != 1:
            raise DeclarationError(
                f"below has an {unknown('dimension', name, dimensions)}, or give it one size in `sizes`"
            )
    return Signature(declared, args=args, sizes=options.sizes)


def _with_makers(reading: Reading, signature: Signature) -> Signature:
    constants = {
        name: min(sizes) for name, sizes in signature.sizes.items() if name not in signature.dimensions
    }
    makes = {name: given.make for name, given in reading.inputs.items() if given.make}
    limits = {name for one in signature.inputs if one.below for name in one.limit.names}
    for name in constants.keys() - limits:
        if not makes or len(signature.sizes[name]) > 1:
            raise DeclarationError(f"sizes has an {unknown('dimension', name, signature.dimensions)}")
    makers = {
        name: inputs.maker(make, signature.input(name), signature.dimensions, constants)
        for name, make in makes.items()
    }
    declared = [replace(one, make=makers.get(one.name)) for one in signature.inputs]
    logs = [name for name, given in reading.inputs.items() if given.values == inputs.LOG_PROBABILITIES]
    return replace(
        signature,
        inputs=tuple([structures.log_probabilities(one) if one.name in logs else one for one in declared]),
    )


def _measured(signature: Signature, tensors: Mapping[str, Any], args: Mapping[str, Any]) -> dict[str, int]:
    try:
        return signature.measure({name: tuple(one.shape) for name, one in tensors.items()}, args)
    except InvalidCall as error:
        raise DeclarationError(f"the example does not fit `inputs` and `sizes`: {error}") from None


def _with_dtypes(
    reading: Reading, signature: Signature, options: Options
) -> tuple[Signature, tuple[str, ...]]:
    """The call's dtype is the narrowest float in the example. An input that has it comes first."""
    own = {name: dtype_of(one.dtype) for name, one in (reading.example | reading.state).items()}
    free = {name: dtype for name, dtype in own.items() if not signature.input(name).dtypes}
    floats = [name for name in free if free[name] in FLOATS]
    floats = [name for name in floats if name in reading.example] or floats
    usual = min(
        [free[name] for name in floats] or list(free.values())[:1],
        key=lambda one: NUMPY[one].itemsize,
        default=None,
    )

    def dtypes(one: Input) -> tuple[str, ...]:
        if one.name in own:
            return (T if own[one.name] == usual else own[one.name],)
        made = _made_dtype(one, signature, options) if one.make else "bool" if one.values == "mask" else T
        return ("int64" if one.below else T if made in FLOATS else made,)

    declared = [replace(one, dtypes=one.dtypes or dtypes(one)) for one in signature.inputs]
    if not (required := [one for one in declared if not one.optional]):
        raise DeclarationError("every input is optional, but each call needs at least one")
    following = [one for one in required if one.dtypes == (T,)]
    first = next((one for one in following if one.is_data), (following or required)[0])
    if not following and not set(options.dtypes or ()) <= set(first.dtypes):
        raise DeclarationError("each input has a dtype of its own, so `dtypes` has none to apply to")
    taken = options.dtypes or (first.dtypes if not following else (usual,) if usual else _USUAL_DTYPES)
    ordered = (replace(first, dtypes=(T,)), *[one for one in declared if one is not first])
    return replace(signature, inputs=ordered, dtypes=tuple(dict.fromkeys((*FLOATS, *taken)))), taken


def _made_dtype(one: Input, signature: Signature, options: Options) -> str:
    problems = []
    for point in itertools.islice(points(signature, options.ndim, (), True), _MOST_POINTS):
        try:
            assert one.make
            return dtype_of(dtype_name(one.make(point, np.random.default_rng(0))))
        except UndefinedCall as problem:
            problems.append(str(problem))
    raise DeclarationError(problems[0])


def _working(
    trials: Trials, dtypes: Sequence[str], options: Options, hints: Collection[int], sizes: Sizes
) -> tuple[Trials, dict[str, int]]:
    """A dtype and sizes at which the formula runs. Raises DeclarationError if none are found."""
    ordered = sorted(dtypes, key=lambda dtype: dtype != "float32")
    each = [replace(trials, dtype=dtype) for dtype in ordered[: 1 if options.dtypes else None]]
    candidates = list(
        itertools.islice(
            points(trials.signature, options.ndim or _ranks(trials, sizes), hints, bool(options.supports)),
            _MOST_POINTS,
        )
    )
    early = min(len(candidates), 2)
    for part in (candidates[:early], [*candidates[early:], *[dict(sizes)] * bool(sizes)]):
        for one, point in itertools.product(each, part):
            if one.shapes_at(point) is not None:
                return one, point
    last = dict(sizes) or candidates[0]
    each[0].explained(last)
    if sizes:  # the example is too large for a trial
        return each[0], last
    raise DeclarationError(f"the formula runs on none of the sizes that were tried, such as {last}")


def _ranks(trials: Trials, sizes: Sizes) -> list[int]:
    return [len(inputs.shape_of(trials.signature.inputs[0], sizes))] if sizes else []


def _with_named_constants(trials: Trials) -> tuple[Trials, dict[str, int]]:
    """Probes lay their rows along dimensions, so the first input's constant sizes need names too."""
    signature, first = trials.signature, trials.signature.inputs[0]
    words = first.dims.split()
    named = [
        at for at, word in enumerate(words) if word.isdigit() and (int(word) > 1 or not signature.dimensions)
    ]
    constants = {f"{first.name}_{at}": int(words[at]) for at in named}
    if len(words) != len(first.terms) or constants.keys() & set(signature.dimensions):
        return trials, {}
    dims = " ".join([f"{first.name}_{at}" if at in named else word for at, word in enumerate(words)])
    sizes = {**signature.sizes, **{name: (size,) for name, size in constants.items()}}
    trials = replace(trials, signature=replace(signature, sizes=sizes))
    return trials.with_inputs(replace(first, dims=dims)), constants


def _pinned(trials: Trials, point: Sizes, hints: Collection[int]) -> Trials:
    """A dimension that a module's parameters set has just that size."""
    only = {
        name: (size,)
        for name, size in point.items()
        if size in hints
        and "." not in name
        and all(
            trials.shapes_at({**point, name: other}) is None
            for other in (size + 1, 2 * size, size - 1)
            if other > 1
        )
    }
    return replace(trials, signature=replace(trials.signature, sizes={**trials.signature.sizes, **only}))
