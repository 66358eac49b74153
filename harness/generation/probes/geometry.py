"""Where a row op's rows lie in a tensor, and how long and how many they are."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from opconform.generation.probes.plan import Plan, split
from opconform.reference.model.axes import named_axes
from opconform.reference.model.call import Shape

Axis = int | tuple[int, ...] | None

# Around each likely vector, block and counter size.
_LENGTHS = (1, 2, 3, 5, 8, 9, 15, 16, 17, 31, 33, 64, 65, 100, 127, 129, 255, 256, 257, 513, 1000, 1024)
_LONG_LENGTHS = (1025, 2049, 4096, 4097, 8193, 16385, 32769, 65537, 131075)
# A kernel may take only powers of two, or only multiples of 8, 16, 64 or 128.
_MORE_LENGTHS = (
    *range(4, 15),
    *(2**bits + step for bits in range(5, 13) for step in (-1, 0, 1)),
    *(24, 40, 48, 72, 80, 96, 136, 192, 200, 272, 320, 384, 520, 640, 768, 1008, 1040, 1152, 1536, 2304),
    *(134, 261, 1030, 2053, 3000, 3072, 4098, 4224, 5120, 8191, 8192, 10000, 12288, 16384, 20011, 32768),
    *(50257, 65535, 65536, 65664, 100000, 131072, 262144),
    2**20 + 1031,  # past 1,024 blocks of 1,024
)


@dataclass(frozen=True)
class Form:
    """A rank, and the `axis` argument."""

    ndim: int
    axis: Axis

    @property
    def axes(self) -> tuple[int, ...]:
        return named_axes(self.axis, self.ndim)

    @property
    def has_one_row(self) -> bool:
        return len(self.axes) == self.ndim

    @property
    def runs_down_columns(self) -> bool:
        return self.ndim - 1 not in self.axes

    def shape(self, rows: int, length: int) -> Shape:
        along = iter(split(length, len(self.axes)))
        across = iter(split(rows, self.ndim - len(self.axes)))
        return tuple([next(along if axis in self.axes else across) for axis in range(self.ndim)])


def lengths(plan: Plan) -> list[int]:
    if plan.is_extra and plan.thorough:
        draw = plan.random("lengths")
        drawn = [round(2 ** draw.uniform(1, 17.5)) for _ in range(24)]
        return sorted({*_LENGTHS, *_LONG_LENGTHS, *_MORE_LENGTHS[:-1], *drawn})
    return sorted(plan.sized((*_LENGTHS, *_LONG_LENGTHS), _MORE_LENGTHS))


def row_count(length: int, form: Form) -> int:
    """Enough rows for each variant of a fill, as far as the length leaves room."""
    if length > 9000:
        return 4 if length < 200_000 else 2 if length < 500_000 else 1
    # A kernel that needs a round length may need a round number of rows too.
    if length > 1100:
        return 9 if length % 8 else 8
    if form.runs_down_columns:
        return 35 if length % 8 else 32
    return 10 if length % 8 else 16 if length <= 256 else 8


def _axis_kind(plan: Plan) -> tuple[str, Axis]:
    """The kind of the op's `axis`, and its default. An op without one works along the last axis."""
    for arg in plan.op.args:
        if arg.name == "axis":
            return arg.kind, arg.default
    return "", -1


def _takes(plan: Plan, form: Form) -> bool:
    """Whether the form is a valid one for the op."""
    kind, default = _axis_kind(plan)
    if form.axis is None:
        return default is None and (plan.op.traits.structure == "reduction" or form.ndim <= 1)
    if not kind:
        return form.axis == -1 and form.ndim > 0
    named = form.axis if isinstance(form.axis, tuple) else (form.axis,)
    in_range = all(-form.ndim <= axis < form.ndim for axis in named) and len(form.axes) == len(named)
    return in_range and (kind == "axes" or not isinstance(form.axis, tuple))


def _pinned_axis(plan: Plan) -> Axis:
    axis = plan.scope.fixed.get("axis", _axis_kind(plan)[1])
    return tuple(axis) if isinstance(axis, list) else axis


def forms_of_rank(plan: Plan, ndim: int) -> list[Form]:
    """Each valid way to name axes, or the one way that the scope allows."""
    axes: list[Axis] = [_pinned_axis(plan)]
    if plan.is_free("axis"):
        axes = [*range(-ndim, ndim), None]
        for count in range(1, ndim + 1):
            for turn, chosen in enumerate(itertools.combinations(range(ndim), count)):
                axes.append(chosen if turn % 2 else (chosen[-1] - ndim, *chosen[:-1]))
    return [form for form in (Form(ndim, axis) for axis in axes) if _takes(plan, form)]


def scalar_forms(plan: Plan) -> list[Form]:
    """For a 0-d tensor. A kernel that pins an axis gets none, unless it names that rank."""
    if plan.is_free("axis"):
        return [*filter(functools.partial(_takes, plan), [Form(0, None)]), Form(0, 0), Form(0, -1)]
    reduces_all = plan.op.traits.structure == "reduction" and _pinned_axis(plan) is None
    return [Form(0, _pinned_axis(plan))] if reduces_all or 0 in (plan.scope.ndim or ()) else []


def scope_forms(plan: Plan, ranks: Sequence[int] = (2, 3, 1, 4, 5)) -> list[Form]:
    return [form for ndim in plan.ranks(ranks) if ndim for form in forms_of_rank(plan, ndim)]


class Forms:
    """The forms that take different paths through a kernel: along rows, down columns, and over all."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        usual = [Form(2, -1), Form(2, 0), Form(2, -1), Form(3, 1), Form(3, -1), Form(2, 0), Form(2, -1)]
        self._usual = [form for form in (*usual, Form(2, None), Form(1, 0)) if _takes(plan, form)]
        self.possible = scope_forms(plan)
        self._allowed = [form for form in self._usual if form in self.possible]
        if len(self._allowed) < 2:
            paths = {(form.has_one_row, form.runs_down_columns): form for form in self.possible[::-1]}
            many_rows = [form for form in paths.values() if not form.has_one_row]
            self._usual = self._allowed = [*many_rows * 3, *paths.values(), *self.possible[1:2]]
        self.paths = len({(form.has_one_row, form.runs_down_columns) for form in self._allowed})
        self.have_one_row = all(form.has_one_row for form in self._allowed)

    def deal(self) -> Form:
        return self._plan.deal_within("form", self._usual, self._allowed)

    def each_path(self) -> list[Form]:
        return list(
            {(form.has_one_row, form.runs_down_columns): form for form in self._allowed[::-1]}.values()
        )

    def with_rows(self) -> list[Form]:
        return [form for form in self.each_path() if not form.has_one_row]

    def simplest(self) -> Form:
        return min(self.possible, key=lambda form: (form.ndim, form.axis != -1))
