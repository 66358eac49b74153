"""From a draft to its case, and to an outline of its call that takes no time or memory for values."""

import functools
import itertools
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from opconform.case import Case, TensorSpec, seed_for
from opconform.generation import domains
from opconform.generation.drafts import Draft, Recipe, tensor_names
from opconform.generation.grid import VARIANTS
from opconform.generation.inputs import build_tensor
from opconform.reference import Call, InvalidCall, MalformedCall, Tensor, TensorType
from opconform.reference.engine import result_type
from opconform.reference.model.axes import from_rows, rows_shape
from opconform.reference.model.call import Shape
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dimensions import Dim
from opconform.reference.model.dtypes import ALL_FLOATS, FLOATS, INEXACT, NUMPY, Array, convert, dtype_name
from opconform.reference.model.layouts import SCALAR, element_strides, fits, sliced_strides
from opconform.reference.model.signature import ENTRIES, Input, T

_ONES = {name: np.ones(1, dtype).tobytes() for name, dtype in NUMPY.items()}


def build(draft: Draft, case_id: str = "", origin: str = "") -> tuple[Case, Call]:
    """The case, and its outline, whose `result` is None if it is invalid.

    Raises MalformedCall or UndefinedCall.
    """
    op = draft.scope.declaration
    inputs = {name: _input(draft, name, recipe) for name, recipe in _recipes(draft)}
    args = _bound(draft, len(inputs))
    case = Case(
        case_id,
        op.name,
        inputs,
        args,
        draft.out,
        None,
        draft.repeat,
        origin=origin,
        declaration=op,
        spread=draft.spread,
    )
    case = draft.mistake(case) if draft.mistake else case
    tensors = {name: _outline(spec) for name, spec in case.inputs.items()}
    call = Call(op.name, tensors, case.args, case.out, None, case.repeat, declaration=op, spread=case.spread)
    try:
        result = result_type(call, Dialect(draft.scope.dialect))
    except InvalidCall:
        return case, call
    if upstream := _upstream(draft, case, result):
        return replace(case, grad=upstream), replace(call, grad=_outline(upstream), result=result)
    return case, replace(call, result=result)


def sketch(draft: Draft) -> Call:
    """A quicker outline, with no result: indices are zero, and the upstream has the first input's shape.

    Raises MalformedCall or UndefinedCall.
    """
    op, tensors = draft.scope.declaration, {}
    for name, recipe in _recipes(draft):
        declared, dtype = op.signature.input(name), draft.dtype if recipe.dtype == T else recipe.dtype
        values = _constant(dtype, draft.stored_shape(name), not declared.below)
        tensors[name] = Tensor(values, dtype, draft.shape(name), recipe.layout)
        if declared.make:
            tensors[name] = _outline(_input(draft, name, recipe))
        elif sparsity := draft.sparsity:
            indices = _constant(
                sparsity.index_dtype, (tensors[name].ndim - sparsity.dense, len(values)), False
            )
            tensors[name] = replace(
                tensors[name], layout="coo", indices=indices, coalesced=sparsity.coalesced
            )
    first = next(iter(tensors.values()))
    grad = replace(first, layout=draft.upstream.layout, indices=None) if draft.upstream else None
    return Call(op.name, tensors, _bound(draft, len(tensors)), draft.out, grad, draft.repeat, declaration=op)


def _recipes(draft: Draft) -> Iterable[tuple[str, Recipe]]:
    if draft.has_negative_size:
        raise MalformedCall("a size such as `length-1` is negative")
    if not draft.signature.inputs[0].many:
        return draft.recipes.items()
    return zip(tensor_names(draft.signature, draft.sizes), itertools.cycle(draft.recipes.values()))


def _bound(draft: Draft, count: int) -> dict[str, Any]:
    scope = draft.scope
    args = {name: value for name, value in draft.args.items() if name not in scope.defaults}
    for arg in draft.signature.args:
        if arg.kind == "numbers" and arg.name in args:
            args[arg.name] = tuple(itertools.islice(itertools.cycle(args[arg.name]), count))
    args = scope.declaration.bind({**args, **scope.fixed}, draft.dtype, draft.shape(draft.lead))
    if not any(arg.fit for arg in draft.signature.args):
        return args
    args = draft.signature.fitted(args, {name: draft.shape(name) for name in draft.recipes}, scope.pinned)
    # A default may follow an argument that has moved, as a pool's stride follows its kernel.
    args = {name: value for name, value in args.items() if name not in scope.defaults}
    return scope.declaration.bind(args, draft.dtype, draft.shape(draft.lead))


def _constant(dtype: str, shape: Shape, one: bool = True) -> Array:
    """Ones or zeros that take no memory. A sparse tensor's gradient may be too large for any array."""
    shape = shape if math.prod(shape) < 1 << 56 else ()
    return np.ndarray(shape, NUMPY[dtype], _ONES[dtype] if one else bytes(16), strides=(0,) * len(shape))


def _outline(spec: TensorSpec) -> Tensor:
    shape = spec.shape if spec.indices is None else (spec.indices.shape[1], *spec.shape[len(spec.indices) :])
    values = _constant(spec.dtype, shape) if spec.values is None else spec.values
    return Tensor(values, spec.dtype, spec.shape, spec.layout, spec.indices, spec.coalesced, spec.strides)


def _input(draft: Draft, name: str, recipe: Recipe) -> TensorSpec:
    declared, shape = draft.signature.input(name), draft.shape(name)
    dtype, last = draft.dtype if recipe.dtype == T else recipe.dtype, tuple(range(len(shape)))[-1:]
    if draft.sparsity:
        spec = _tensor(draft, name, replace(recipe, layout="coo"), dtype, draft.stored_shape(name), (0,))
        return _sparse(draft, replace(spec, shape=shape))
    if declared.is_data:
        return _tensor(draft, name, recipe, dtype, shape, _along(draft, draft.axes[declared.name]) or last)
    if declared.ignored:
        declared = replace(declared, also=(*declared.also, _bound(draft, 1)[declared.ignored]))
    # Repeating the first slice would undo a structure, or the sum of a single row.
    single_row = declared.values in ("probabilities", "sorted") and len(shape) == 1
    if recipe.layout == "broadcast" and (declared.make or single_row):
        recipe = replace(recipe, layout="contiguous")
    return _in_domain(draft, declared, _tensor(draft, name, recipe, dtype, shape, last), recipe.reach)


def _along(draft: Draft, dims: tuple[Dim, ...]) -> tuple[int, ...]:
    return tuple([axis for axis, dim in enumerate(dims) if any(name in draft.along for name in dim.names)])


def _tensor(
    draft: Draft, name: str, recipe: Recipe, dtype: str, shape: Shape, along: tuple[int, ...] | None
) -> TensorSpec:
    if not fits(recipe.layout, shape) and recipe.layout != SCALAR:
        recipe = replace(recipe, layout="contiguous")
    spec = functools.partial(TensorSpec, dtype, shape, recipe.layout, strides=_strides(recipe, shape))
    if given := recipe.row or recipe.written:
        axes = along if along is not None and recipe.row else tuple(range(len(shape)))
        count, length = rows_shape(shape, axes)
        row = np.array(given, np.float64 if dtype in ALL_FLOATS else NUMPY[dtype])
        return _holding(
            spec(), from_rows(np.tile(row, (count, length // row.size + 1))[:, :length], shape, axes)
        )
    seed = seed_for(f"{draft.seed} {(recipe.twin or name, recipe.fill, dtype, shape)}")
    size = math.prod(shape)
    planted = [(np.unravel_index(place % size, shape), value) for place, value in recipe.planted if size]
    return spec(
        fill=recipe.fill,
        seed=seed // VARIANTS * VARIANTS + recipe.variant % VARIANTS if recipe.seed is None else recipe.seed,
        along=along,
        scale=recipe.scale,
        offset=recipe.offset,
        set=tuple([(tuple(map(int, index)), value) for index, value in planted]),
    )


def _strides(recipe: Recipe, shape: Shape) -> Shape | None:
    if recipe.layout == "sliced" and shape and (recipe.sliced_axis + 1) % len(shape):
        return sliced_strides(shape, recipe.sliced_axis % len(shape))
    if recipe.unit_stride is None or recipe.layout != "contiguous" or 1 not in shape:
        return None
    usual = element_strides(shape, recipe.layout)
    return tuple([recipe.unit_stride if size == 1 else one for size, one in zip(shape, usual, strict=True)])


def _holding(spec: TensorSpec, values: Array) -> TensorSpec:
    if spec.layout == "broadcast" and values.ndim:
        values = np.broadcast_to(values[:1], values.shape)
    strides = spec.strides if values.shape == spec.shape else None
    values = np.array(convert(values, spec.dtype), order="C")
    return TensorSpec(spec.dtype, values.shape, spec.layout, values, strides=strides)


def _in_domain(draft: Draft, declared: Input, spec: TensorSpec, reach: float) -> TensorSpec:
    """`spec.fill` is one of `domains.variants_of`, unless the recipe wrote the values out."""
    if declared.values == "sorted":
        values = build_tensor(spec).values
        order = values.astype(np.float64 if spec.dtype in FLOATS else values.dtype).argsort(-1, stable=True)
        return _holding(spec, np.take_along_axis(values, order, -1))
    if spec.values is not None:
        return spec
    assert isinstance(spec.fill, str)
    if declared.make:
        values = declared.make(draft.sizes, np.random.default_rng(spec.seed))
        is_float = dtype_name(values) in INEXACT
        return _holding(
            spec if is_float == (spec.dtype in INEXACT) else replace(spec, dtype=dtype_name(values)), values
        )
    if isinstance(declared.values, str):
        return spec
    if declared.values and spec.dtype in ALL_FLOATS:
        fill, scale, offset = domains.within(*declared.values, spec.dtype, spec.fill, reach)
        spec = replace(spec, fill=fill, scale=scale, offset=offset)
        if not declared.also:
            return spec
        values = build_tensor(spec).values.astype(np.float64)
    else:
        whole = domains.whole_numbers(declared, spec.dtype, draft.sizes)
        pattern = str(spec.fill) if spec.fill in domains.INDEX_PATTERNS else "any"
        values = domains.indices(pattern, spec.seed, len(whole), math.prod(spec.shape)) + whole.start
    values = domains.with_others(values, declared.also, spec.seed) if declared.also else values
    return _holding(spec, values.reshape(spec.shape))


def _sparse(draft: Draft, spec: TensorSpec) -> TensorSpec:
    sparsity, count = draft.sparsity, draft.sizes[ENTRIES]
    assert sparsity
    space = spec.shape[: len(spec.shape) - sparsity.dense]
    if sparsity.entries:
        indices = np.resize(sparsity.entries, (count, len(space))).T % np.maximum(space, 1)[:, None]
    else:
        indices = domains.sparse_indices(sparsity.pattern, spec.seed, space, count if all(space) else 0)
    return replace(
        spec, indices=np.ascontiguousarray(indices, sparsity.index_dtype), coalesced=sparsity.coalesced
    )


def _upstream(draft: Draft, case: Case, result: TensorType) -> TensorSpec | None:
    signature = draft.signature
    # A formula's first output may be an index, and the engine then fits the upstream to a later one.
    dtype = draft.dtype if case.declaration.estimate and result.dtype not in FLOATS else result.dtype
    if not (draft.upstream and dtype in FLOATS and next(iter(case.inputs.values())).dtype in FLOATS):
        return None
    dims = signature.output_axes(signature.outputs[0], draft.axes, case.args)
    if dims is None and not draft.sparsity:
        dims = next(
            (draft.axes[signature.input(n).name] for n in draft.recipes if draft.shape(n) == result.shape), ()
        )
    along = _along(draft, dims) if dims and len(dims) == len(result.shape) else ()
    return _tensor(draft, "grad", draft.upstream, dtype, result.shape, along or None)
