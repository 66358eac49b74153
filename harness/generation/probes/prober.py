"""Drafts of probes for any signature. A series says what matters to it, and the rest is sampled."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from opconform.adapters.scope import Scope
from opconform.generation.domains import variants_of
from opconform.generation.drafts import Draft, Recipe, Sparsity, tensor_names
from opconform.generation.fills import FLOAT_FILLS
from opconform.generation.geometry import Geometry
from opconform.generation.probes.hard_values import SCALED, HardValues, Theme
from opconform.generation.probes.sampler import SCATTERED, Sampler
from opconform.reference.model.dtypes import FLOATS
from opconform.reference.model.signature import INDEX_DTYPES, Input, Sizes, T

EXACT_SCALES = (2.0, -1.0, 0.5, 3.0, 1.0, -0.25, 1.5, -2.0)
# These fills show faults that a model would meet, so for a kernel they stay under the size of an edge.
_ORDINARY_SCALES = {"peak": 0.5, "ties": 0.5, "absorbed": 2.0**-4}
_LONGEST_OF_SEVERAL = 140_000
_MOST_ENTRIES = 70_000  # of a sparse tensor, whose indices are written out


class Prober(Sampler):
    def __init__(
        self, scope: Scope, values: HardValues, key: str, seed: str, *, thorough: bool, extra: bool
    ) -> None:
        super().__init__(scope, key, thorough=thorough, extra=extra)
        self.values, self.seed = values, seed
        # With several operands a probe costs more, and there are more series. So each series makes fewer.
        self.sparing = not self.signature.has_rows

    def sensitive(self) -> Theme:
        return self.next("telling", self.values.sensitive)

    def rows(
        self,
        theme: Theme,
        dtype: str,
        length: int,
        *,
        geometry: Geometry | None = None,
        rows: int | None = None,
        **more: Any,
    ) -> Iterator[Draft]:
        """Rows of this length in one call, or in several if the scope takes only one row at a time."""
        geometry = geometry or self.geometry()
        if self.sparing and length > (_MOST_ENTRIES if self.signature.sparse else _LONGEST_OF_SEVERAL):
            return
        if (theme if isinstance(theme, str) else theme[0]) in FLOAT_FILLS and dtype not in FLOATS:
            theme = self.sensitive()
        count, variants = rows or _row_count(length, geometry), [0]
        count = count if rows or length < 1100 or not self.sparing else count // 2
        if self.tailored and not self.paths_with_rows:
            variants = [
                self.next(f"turn {theme}", range(8)) for _ in range(min(count, 1 + 2 * self.thorough))
            ]
            variants = list(range(min(rows, 64))) if rows and self.thorough else variants
            variants = [0, *variants] if length > 9000 and not rows else variants
        elif geometry.has_one_row:
            variants = [self.next(f"turn {theme}", (0, 0, 1, 2, 3, 4))]
        for variant in dict.fromkeys(variants):
            yield self.draft(theme, dtype, geometry, geometry.sizes(count, length), variant=variant, **more)

    def written_out(self, row: Sequence[float], dtype: str, grad: bool = False) -> Draft:
        geometry, plain = self.simplest, self.layout()
        sizes = geometry.sizes(1, len(row))
        names, able = self._names(sizes, optional=False), {T, dtype, *FLOATS}  # the row may hold NaN
        subject = self._subject(
            geometry, [n for n in names if able.issuperset(self.signature.input(n).dtypes)]
        )
        draft = self.draft("normal", dtype, geometry, sizes, subject=subject, grad=grad)
        recipes = {name: replace(recipe, layout=plain) for name, recipe in draft.recipes.items()}
        draft = replace(draft, recipes=recipes, upstream=draft.upstream and Recipe(layout=plain))
        return draft.changed(subject, row=tuple(row)) if subject else draft

    def draft(
        self,
        theme: Theme,
        dtype: str,
        geometry: Geometry,
        sizes: Sizes,
        *,
        layout: str | None = None,
        variant: int = 0,
        grad: bool | None = None,
        subject: str | None = None,
        optional: bool | None = None,
        args: dict[str, Any] | None = None,
    ) -> Draft:
        """`subject` is the input that gets the theme's fill. `optional` asks for all optional inputs."""
        if counted := self.op.inputs[0].many:
            sizes = {
                counted: 2 if math.prod(sizes.values()) > 9000 else self.next("count", (2, 3, 2, 4, 5)),
                **sizes,
            }
        required = self._names(sizes, optional=False)
        subject = subject or self._subject(geometry, required)
        fill, beside = (theme, self._beside(theme, required)) if isinstance(theme, str) else theme
        laid_out = self.next("laid out", [*required[:3], "all"]) if layout and required[1:] else "all"
        dtypes = self._dtypes()
        recipes: dict[str, Recipe] = {}
        for place, name in enumerate(self._names(sizes, optional=True)):
            declared = self.signature.input(name)
            own = layout if layout and laid_out in (name, "all") else None
            if declared.optional:
                asked = optional or name == subject or declared.beside in recipes
                recipe = self._optional(declared, next(iter(recipes.values())), asked)
                if recipe is None or (declared.beside and declared.beside not in recipes):
                    continue
            else:
                recipe = Recipe(beside, own or self.layout(), variant=place)
            if not declared.is_data:
                recipe = replace(recipe, fill=self.next(f"{name} values", variants_of(declared)))
                # Where all else is small, so is an input with a range. It may be a sum of squares.
                if fill == beside and fill in SCALED and not SCALED[fill].offset:
                    recipe = replace(recipe, reach=min(SCALED[fill].scale, 1) ** 2)
            elif name == subject:
                recipe = replace(recipe, fill=fill, variant=variant)
            recipes[name] = self._scaled(replace(recipe, dtype=dtypes[declared.dtypes]), dtype)
        if grad is None:  # a formula gets few probes, so most of them judge the backward pass too
            grad = bool(self.op.estimate) and self.has_gradient and self.next("grad", (True, True, False))
        return Draft(
            self.scope,
            geometry.axes,
            sizes,
            geometry.row,
            dtype,
            recipes,
            self._arguments(geometry, len(recipes)) | (args or {}),
            upstream=self._upstream() if grad else None,
            sparsity=self._sparsity(geometry) if self.signature.sparse else None,
            # With no input that takes a fill, calls of one shape would otherwise all hold the same values.
            seed=self.seed if subject or not self.tailored else f"{self.seed} {self.next('seed', range(32))}",
        )

    def data_inputs(self, draft: Draft) -> list[str]:
        return [name for name in draft.recipes if self.signature.input(name).is_data]

    def _names(self, sizes: Sizes, *, optional: bool) -> list[str]:
        absent = [one.name for one in self.op.inputs if one.optional and not optional]
        return tensor_names(self.signature, {self.op.inputs[0].many: 1, **sizes}, absent)

    def _subject(self, geometry: Geometry, names: list[str]) -> str | None:
        data = [name for name in names if self.signature.input(name).is_data]
        holders = [name for name in data if self.signature.input(name).name in geometry.holders] or data
        # The first is the activation as a rule, and the others are its parameters.
        return self.next("subject", [*holders[:1] * (len(holders) // 3), *holders]) if holders else None

    def _beside(self, fill: str, names: list[str]) -> str:
        if self.values.beside or len(names) == 1:
            return self.values.beside
        return fill if self.next("alike", (False, False, True)) else "normal"

    def _dtypes(self) -> dict[tuple[str, ...], str]:
        """One for each list of dtypes. Only a series of its own tries another in place of `T`."""
        chosen = {}
        for options in dict.fromkeys([one.dtypes for one in self.op.inputs]):
            varies = len(options) > 1 and T not in options
            chosen[options] = self.next("own dtype", (options[0], *options)) if varies else options[0]
        return chosen

    def _optional(self, declared: Input, first: Recipe, asked: bool | None) -> Recipe | None:
        name = declared.name
        wanted = self.next(name, (True, True, False)) or asked
        plain = first.layout == "contiguous"
        layouts = ("contiguous",) * 6 + SCATTERED[1:] if plain else (*SCATTERED, "broadcast")
        layout = self.layout(layouts, f"{name} layout")
        fill = self.next(f"{name} fill", ("normal", "normal", "normal", "many_zeros"))
        present = (wanted or name in self.scope.needs) and name not in self.scope.without
        return Recipe(fill, layout) if present else None

    def _scaled(self, recipe: Recipe, dtype: str) -> Recipe:
        assert isinstance(recipe.fill, str)
        is_float = (dtype if recipe.dtype == T else recipe.dtype) in FLOATS
        if scaled := SCALED.get(recipe.fill):
            changes = {"scale": scaled.scale, "offset": scaled.offset} if is_float else {}
            return replace(recipe, fill=scaled.fill, **changes)  # type: ignore[arg-type]
        if self.tailored and is_float and recipe.fill in _ORDINARY_SCALES:
            return replace(recipe, scale=_ORDINARY_SCALES[recipe.fill])
        return recipe

    def _arguments(self, geometry: Geometry, count: int) -> dict[str, Any]:
        args = self.arguments()
        for arg in self.free_args("numbers"):
            args.setdefault(arg.name, tuple([self.next("scale", EXACT_SCALES) for _ in range(count)]))
        return args | ({self.signature.axis.name: geometry.axis} if self.signature.axis else {})

    def _upstream(self) -> Recipe:
        layout = self.layout(("contiguous",) * 4 + (*SCATTERED, "broadcast"), "upstream layout")
        # Unless the op reduces, its gradient may sum along the row, with tails and an accumulator of its own.
        along_row = ("normal", "normal", "cancelling", "seams", "uniform")
        fills = along_row if not self.signature.reduces else ("normal", "signs")[: len(self.op.inputs)]
        return Recipe(self.next("upstream", fills), layout)

    def _sparsity(self, geometry: Geometry) -> Sparsity:
        pattern = self.next("pattern", ("any", "crowded", "any", "first"))
        return Sparsity(geometry.dense, pattern, self.next("index dtype", (INDEX_DTYPES[0], *INDEX_DTYPES)))


Series = Callable[[Prober], Iterator[Draft]]


def _row_count(length: int, geometry: Geometry) -> int:
    """Enough rows for each variant of a fill, as far as the length leaves room."""
    if length > 9000:
        return 4 if length < 200_000 else 2 if length < 500_000 else 1
    # A kernel that needs a round length may need a round number of rows too.
    if length > 1100:
        return 9 if length % 8 else 8
    if geometry.runs_down_columns:
        return 35 if length % 8 else 32
    return 10 if length % 8 else 16 if length <= 256 else 8
