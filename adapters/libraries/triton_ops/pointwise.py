"""Elementwise ops and activations."""

from opconform.adapters.tables import Entry
from opconform.kernels import pointwise
from opconform.reference import OPS
from opconform.reference.model.signature import T
from opconform.reference.op import Op


def _entry(op: Op) -> Entry:
    inputs = op.signature.order or [one.name for one in op.inputs]
    arguments = ", ".join([*inputs, *[arg.name for arg in op.args]])
    operands = [one.name for one in op.inputs if T in one.dtypes]
    optional = [one.name for one in op.inputs if one.optional]
    return Entry(
        f"kernels.{op.name}({arguments}, out=out)",
        grad=op.gradient is not None,
        out=True,
        scalars=optional or (operands if operands[1:] else ()),
    )


ENTRIES = {name: _entry(OPS[name]) for name in pointwise.__all__ if OPS[name].family == "elementwise"}
