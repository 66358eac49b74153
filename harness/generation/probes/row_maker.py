"""Make probes for an op that works row by row."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opconform.case import TensorSpec
from opconform.generation.fills import FLOAT_FILLS
from opconform.generation.probes.geometry import Form, Forms, row_count
from opconform.generation.probes.plan import SCATTERED, Plan, Probe, Series, Upstream
from opconform.generation.probes.values import fills_for
from opconform.reference.model.call import Shape
from opconform.reference.model.dtypes import FLOATS, NUMPY


class RowMaker:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.forms, self.fills = plan, Forms(plan), fills_for(plan.op.traits)

    def telling(self) -> str:
        return self.plan.deal("telling", self.fills.telling)

    def around(self, x: TensorSpec, form: Form, *, grad: bool = False, **args: Any) -> Probe:
        """The probe of `x`, with the next choice of optional inputs and of the arguments not given."""
        plan = self.plan
        inputs = {plan.op.inputs[0].name: x, **self._optional_inputs(x)}
        if plan.is_free("axis"):
            args["axis"] = form.axis
        upstream = None
        if grad and plan.op.traits.structure == "reduction":
            upstream = plan.upstream()
        elif grad:
            # This gradient sums along the row too, and so has tails and an accumulator of its own.
            upstream = plan.upstream(form.axes, ("normal", "normal", "cancelling", "seams", "uniform"))
        return Probe(inputs, plan.options() | args, upstream=upstream)

    def shaped(
        self, fill: str, dtype: str, shape: Shape, form: Form, layout: str | None = None, **more: Any
    ) -> Probe:
        return self.around(self.plan.tensor("x", fill, dtype, shape, form.axes, layout), form, **more)

    def rows(
        self,
        fill: str,
        dtype: str,
        length: int,
        *,
        form: Form | None = None,
        rows: int | None = None,
        layout: str | None = None,
        **more: Any,
    ) -> Iterator[Probe]:
        """Rows of this length in one call, or in several if the scope takes only one row at a time."""
        plan, form = self.plan, form or self.forms.deal()
        if fill in FLOAT_FILLS and dtype not in FLOATS:
            fill = self.telling()
        count, turns = rows or row_count(length, form), [0]
        if self.forms.have_one_row and plan.thorough:
            turns = [plan.deal(f"turn {fill}", range(8)) for _ in range(min(count, 3))]
            turns = list(range(min(rows, 64))) if rows else [0, *turns] if length > 9000 else turns
        elif form.has_one_row:
            turns = [plan.deal(f"turn {fill}", (0, 0, 1, 2, 3, 4))]
        for turn in dict.fromkeys(turns):
            x = plan.tensor("x", fill, dtype, form.shape(count, length), form.axes, layout, turn)
            yield self.around(x, form, **more)

    def written_out(self, row: Sequence[float], dtype: str, **more: Any) -> Probe:
        form = self.forms.simplest()
        shape = form.shape(1, len(row))
        values = np.array(row, np.float64 if dtype in FLOATS else NUMPY[dtype]).astype(NUMPY[dtype])
        plain = self.plan.layout()
        probe = self.around(TensorSpec(dtype, shape, plain, values.reshape(shape)), form, **more)
        inputs = {name: replace(spec, layout=plain) for name, spec in probe.inputs.items()}
        return replace(probe, inputs=inputs, upstream=probe.upstream and Upstream(layout=plain))

    def _optional_inputs(self, x: TensorSpec) -> dict[str, TensorSpec]:
        """Inputs such as a weight, which hold one value for each position along the last axis."""
        plan, inputs = self.plan, {}
        for optional in plan.op.inputs[1:]:
            name = optional.name
            wanted = plan.deal(name, (True, True, False))
            layouts = (
                ("contiguous",) * 6 + SCATTERED[1:] if x.layout == "contiguous" else (*SCATTERED, "broadcast")
            )
            layout = plan.layout(layouts, f"{name} layout")
            fill = plan.deal(f"{name} fill", ("normal", "normal", "normal", "many_zeros"))
            if (wanted or name in plan.scope.needs) and name not in plan.scope.without:
                inputs[name] = plan.tensor(name, fill, x.dtype, x.shape[-1:], layout=layout)
        return inputs


def row_series(function: Callable[[RowMaker, Plan], Iterator[Probe]]) -> Series:
    """A series that gets a maker beside its plan. It is empty if the scope has no rows to fill."""

    @functools.wraps(function)
    def series(plan: Plan) -> Iterator[Probe]:
        maker = RowMaker(plan)
        return function(maker, plan) if maker.forms.possible and plan.dtypes else iter(())

    return series
