"""The inputs that the mutation score compares the probes with: OpInfo's samples, and large random tensors.

Both are fitted to each kernel's scope, so that none goes untested, and both include gradients. They are made
for the ops that `has_baseline` names.
"""

import functools
import itertools

import numpy as np
import opinfo_tables
import torch
from torch.testing._internal.common_methods_invocations import op_db

from opconform.adapters.torch_tensors import TORCH_DTYPES, to_numpy
from opconform.case import Case, TensorSpec
from opconform.generation.inputs import build_call
from opconform.reference import OPS, InvalidCall, MalformedCall, UndefinedCall
from opconform.reference.engine import result_type
from opconform.reference.model.dialects import Dialect
from opconform.reference.model.dtypes import FLOATS

# Where PyTorch has no entry of the same name, the nearest one.
_ENTRIES = {
    "vector_norm": "linalg.vector_norm",
    "layer_norm": "nn.functional.layer_norm",
    "rms_norm": "nn.functional.rms_norm",
    "scaled_sum": "add",
    "coalesce": "sum",
    "is_coalesced": "sum",
    "to_dense": "sum",
}
_LARGE_SHAPES = ((128, 1024), (1823, 781), (64, 4096), (8, 32768))


_POINTWISE = {one.op: one for one in opinfo_tables.load()[::-1] if OPS[one.op].family == "elementwise"}
_ALONG_ROWS = ("reductions", "scans", "normalisations", "products", "sparse")


def has_baseline(name):
    """Kernels of the other ops take few shapes, so that most samples would pass them by."""
    op = OPS[name]
    if name in _POINTWISE:
        return all(one.is_data and not one.optional for one in op.inputs)
    is_layer = name in ("batch_norm", "group_norm", "scaled_matmul")
    return name == "index_add" or (op.family in _ALONG_ROWS and not is_layer)


def _spec(tensor, layout="contiguous"):
    dtype = str(tensor.dtype).removeprefix("torch.")
    if tensor.is_sparse:
        values, indices = to_numpy(tensor._values()), to_numpy(tensor._indices())
        coalesced = tensor.is_coalesced()
        return TensorSpec(dtype, tuple(tensor.shape), "coo", values, indices=indices, coalesced=coalesced)
    return TensorSpec(dtype, tuple(tensor.shape), layout, to_numpy(tensor.contiguous()))


def _as_matrix(tensor):
    return tensor.reshape(tensor.shape[:-1].numel(), tensor.shape[-1] if tensor.ndim else 1)


def _calls(op, sample):
    """(inputs, arguments) for one sample: as it stands, and as the matrices that most kernels take."""
    if op.name in _POINTWISE:
        found = _POINTWISE[op.name].call(sample.input, *sample.args, **sample.kwargs)
        if found and all(isinstance(one, torch.Tensor) for one in found[0].values()):
            yield found
        return
    x, given = sample.input, dict(sample.kwargs)
    names = {arg.name for arg in op.args}
    args = {name: value for name, value in given.items() if name in names - {"dtype"} and value is not None}
    if op.signature.sparse:
        yield {"x": x}, {}
    elif op.inputs[0].many:
        if isinstance(other := sample.args[0], torch.Tensor):
            first, second = map(_as_matrix, torch.broadcast_tensors(x, other))
            yield {"xs[0]": first, "xs[1]": second}, {"scales": (1.0, float(given.get("alpha", 1)))}
    elif op.name == "matmul":
        yield {"x": x, "y": sample.args[0]}, {}
    elif op.name == "index_add":
        axis, index, source = sample.args
        yield {"x": x, "index": index, "source": source}, {**args, "axis": axis}
    elif len(op.inputs) > 1:
        normalised = torch.Size(sample.args[0])
        rows = x.reshape(x.shape[: x.ndim - len(normalised)].numel(), normalised.numel())
        optional = zip(("weight", "bias"), sample.args[1:], strict=False)
        yield {"x": rows, **{name: one.flatten() for name, one in optional if one is not None}}, args
    else:
        if "ord" in names and sample.args:
            args["ord"] = sample.args[0]
        if "dim" in given:
            yield {"x": x}, {**args, "axis": given["dim"], "keepdims": given.get("keepdim", False)}
        yield {"x": _as_matrix(x)}, {**args, "axis": -1}


@functools.cache
def _opinfo_calls(name, dtype):
    known = _POINTWISE.get(name)
    wanted = (known.entry, known.variant) if known else (_ENTRIES.get(name, name), "")
    entry = next(one for one in op_db if (one.name, one.variant_test_name) == wanted)
    op, dtype = OPS[name], TORCH_DTYPES[dtype]
    torch.manual_seed(0)
    torch.sparse.check_sparse_tensor_invariants.enable()
    if op.signature.sparse:
        samples = entry.sample_inputs_sparse(torch.sparse_coo, "cpu", dtype)
    else:
        samples = entry.sample_inputs("cpu", dtype)
    # PyTorch's suite runs each sample again on a non-contiguous copy.
    return [
        ({name: _spec(tensor, layout) for name, tensor in inputs.items()}, args)
        for sample in samples
        for inputs, args in _calls(op, sample)
        for layout in ("contiguous", "strided")[: 1 if sample.input.is_sparse else 2]
    ]


def _large_calls(name, dtype):
    op, random = OPS[name], np.random.default_rng(0)
    seeds = itertools.count()

    def normal(*shape, **more):
        return TensorSpec(dtype, shape, fill="normal", seed=next(seeds), **more)

    for rows, length in _LARGE_SHAPES:
        x = normal(rows, length)
        if op.signature.sparse:
            indices = random.integers(0, [[rows], [length]], (2, rows * length // 8))
            yield {"x": normal(rows, length, layout="coo", indices=indices)}, {}
        elif op.inputs[0].many:
            yield (
                {"xs[0]": x, "xs[1]": normal(rows, length), "xs[2]": normal(rows, length)},
                {"scales": (0.7, -1.3, 2.0)},
            )
        elif name in _POINTWISE:
            yield {one.name: normal(rows, length) for one in op.inputs}, {}
        elif name == "matmul":
            yield {"x": x, "y": normal(length, 64)}, {}
        elif name == "index_add":
            index = TensorSpec("int64", (rows,), values=random.integers(0, rows, rows))
            yield {"x": x, "index": index, "source": normal(rows, length)}, {}
        elif len(op.inputs) > 1:
            yield {"x": x, "weight": normal(length), "bias": normal(length)}, {}
        else:
            yield {"x": x}, {"axis": -1}


def _cases(calls, name, implementations):
    op = OPS[name]
    cases = {}
    for one in implementations:
        scope = one.scope
        for dtype in scope.dtypes:
            if (key := (dtype, scope.grad, repr(scope.fixed), tuple(scope.defaults))) not in cases:
                cases[key] = list(_fitted(op, scope, dtype, calls(name, dtype)))
    return itertools.chain.from_iterable(cases.values())


def _fitted(op, scope, dtype, calls):
    for inputs, args in calls:
        x = next(iter(inputs.values()))
        given = {name: value for name, value in args.items() if name not in scope.defaults}
        try:
            bound = op.bind({**given, **scope.fixed}, dtype, x.shape)
        except MalformedCall:
            continue
        case = Case("baseline", op.name, inputs, bound)
        yield case
        if scope.grad and dtype in FLOATS and (result := _result(case)):
            upstream = TensorSpec(dtype, result.shape, x.layout, fill="normal")
            yield Case("baseline", op.name, inputs, bound, grad=upstream)


def _result(case):
    try:
        return result_type(build_call(case), Dialect({}))
    except (InvalidCall, UndefinedCall):
        return None


opinfo_cases = functools.partial(_cases, _opinfo_calls)
large_random_cases = functools.partial(_cases, _large_calls)
