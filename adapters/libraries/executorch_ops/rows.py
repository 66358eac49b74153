"""Reductions, scans, normalisations of rows, and matmul."""

import math
from typing import Any

from opconform.adapters.libraries.drivers import axis_list
from opconform.adapters.libraries.executorch_ops.programs import (
    DTYPES,
    REALS,
    DimOrders,
    Entry,
    Program,
    kernel,
    optional,
    temporary,
    view,
)
from opconform.reference import Call
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import COMPLEX, FLOATS


def _reduction(name: str, after: tuple[str, ...], orders: DimOrders, **scope: Any) -> Entry:
    return Entry(
        lambda call, out: kernel(name, "x", axis_list(call.args["axis"]), *[call.args[arg] for arg in after]),
        orders=orders,
        **scope,
    )


def _extreme(call: Call, out: Shape) -> Program:
    return kernel(f"{call.op}.out", "x", axis_list(call.args["axis"]) or (), call.args["keepdims"])


def _in_order(call: Call, out: Shape) -> Program:
    return kernel(f"{call.op}.out", "x", *call.args.values())


def _prod(call: Call, out: Shape) -> Program:
    if (axes := axis_list(call.args["axis"])) is None:
        return kernel("prod.out", "x", call.args["dtype"])
    return kernel("prod.int_out", "x", *axes, call.args["keepdims"], call.args["dtype"])


def _prod_lacks(call: Call) -> str | None:
    axes = axis_list(call.args["axis"])
    if call.args["keepdims"] if axes is None else len(axes) != 1:
        return "prod takes one axis, or none without keepdims"
    usual = call.x.dtype if call.x.dtype in FLOATS else "int64"
    if axes is None and call.out and not call.args["dtype"] and call.out.dtype != usual:
        return "check_prod_out_args: the destination does not choose the result's dtype"
    return None


def _softmax(call: Call, out: Shape) -> Program:
    return kernel(f"_{call.op}.out", "x", call.args["axis"], False)


def _layer_norm(call: Call, out: Shape) -> Program:
    x, statistics = call.x, ("mean", "rstd")
    arguments = ("x", x.shape[-1:], *optional(call, "weight", "bias"), float(call.args["eps"]))
    made = Program(made=dict.fromkeys(statistics, (x.dtype, (*x.shape[:-1], 1))))
    return made + kernel("native_layer_norm.out", *arguments, outs=("out", *statistics))


def of_one_dtype(call: Call) -> str | None:
    mixed = any(tensor.dtype != call.x.dtype for tensor in call.inputs.values())
    return "the kernel checks that its parameters have the dtype of the input" if mixed else None


def _is_plain_product(call: Call) -> bool:
    x, y = call.shapes.values()
    return len(x) == len(y) <= 3 and (not call.result or x[:-2] == y[:-2])


def _matmul(call: Call, out: Shape) -> Program:
    """As export lowers it: a matrix on the right folds the batch into the rows, and others are expanded."""
    x, y = call.shapes.values()
    if _is_plain_product(call):
        return kernel("mm.out" if len(x) == 2 else "bmm.out", "x", "y")
    if len(y) == 2:
        rows = math.prod(x[:-1])
        return view("x", (rows, x[-1])) + view("out", (rows, y[-1])) + kernel("mm.out", "x", "y")
    count = math.prod(out[:-2])
    program = view("out", (count, *out[-2:]))
    for name, tensor in call.inputs.items():
        source, whole = name, (*out[:-2], *tensor.shape[-2:])
        if tensor.shape != whole:
            source = f"expanded {name}"
            program += temporary(source, tensor.dtype, whole)
            program += kernel("expand_copy.out", name, whole, False, outs=(source,))
        program += view(f"batch of {name}", (count, *whole[-2:]), of=source)
    return program + kernel("bmm.out", "batch of x", "batch of y")


def _matmul_lacks(call: Call) -> str | None:
    if not (call.result or _is_plain_product(call)):
        return "export checks the shapes before it folds a batch"
    x, y = call.shapes.values()
    if call.x.dtype in COMPLEX and (len(y) == 2 or x[:-2] != y[:-2]):
        return "bmm takes complex numbers, but mm and expand_copy do not"
    if call.result and call.result.dtype != call.x.dtype:
        return "mm and bmm give the dtype of their operands"
    return None


def _index_add(call: Call, out: Shape) -> Program:
    """What export lowers index_add to."""
    return kernel(
        "index_put.out", "x", [None] * (call.args["axis"] % call.x.ndim) + ["index"], "source", True
    )


ENTRIES = {
    "sum": _reduction("sum.IntList_out", ("keepdims", "dtype"), "default", dtypes=(*DTYPES, *COMPLEX)),
    "mean": _reduction("mean.out", ("keepdims", "dtype"), "default"),
    "var": _reduction("var.correction_out", ("correction", "keepdims"), "unchecked"),
    "any": _reduction("any.dims_out", ("keepdims",), "alike"),
    "prod": Entry(_prod, _prod_lacks, "unchecked"),
    "amax": Entry(_extreme),
    "amin": Entry(_extreme),
    "argmax": Entry(_in_order, dtypes=REALS),
    "argmin": Entry(_in_order, dtypes=REALS),
    "cumsum": Entry(_in_order),
    "softmax": Entry(_softmax),
    # The optimized kernel, which the runtime has in place of the portable one, has no branch for float64.
    "log_softmax": Entry(_softmax, orders="unchecked", dtypes=[one for one in DTYPES if one != "float64"]),
    "layer_norm": Entry(_layer_norm, of_one_dtype, "unchecked"),
    "matmul": Entry(_matmul, _matmul_lacks, "default", ndim=range(2, 17), dtypes=(*DTYPES, *COMPLEX)),
    # index_put broadcasts its values and wraps negative indices, so it refuses less than index_add does.
    "index_add": Entry(_index_add, orders="default", ndim=range(1, 17), fixed={"alpha": 1}, errors=False),
}
