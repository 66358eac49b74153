"""Drafts for the ops on images. A series has wishes, and the op and its scope take what they can of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from opconform.generation.drafts import Draft
from opconform.generation.geometry import Geometry, geometries_of_rank, ranks
from opconform.generation.limits import is_defined, within_limits
from opconform.generation.probes.hard_values import Theme
from opconform.generation.probes.prober import Prober
from opconform.reference.model.call import Shape
from opconform.reference.model.dimensions import group_of
from opconform.reference.model.dtypes import FLOATS
from opconform.reference.model.signature import REQUIRED

SMALL = {1: (11,), 2: (6, 9), 3: (4, 5, 7)}  # by the count of spatial axes


@dataclass(frozen=True)
class Channels:
    """An op without filters gets `groups * each` channels."""

    each: int = 3
    filters: int = 2
    groups: int = 1
    batch: int = 2


_FEW = Channels()


class Images:
    def __init__(self, prober: Prober) -> None:
        self.prober = prober
        self._geometries = {
            ndim: next((one for one in found if set(map(group_of, one.row)) == {"size"}), found[0])
            for ndim in ranks(prober.scope, range(1, 7))
            if (found := geometries_of_rank(prober.scope, ndim))
        }
        # A pinned list, or a mode such as "bilinear", leaves some ranks only.
        if prober.scope.fixed or prober.scope.choices:
            usable = {ndim: one for ndim, one in self._geometries.items() if self._can_take(one)}
            self._geometries = usable or self._geometries
        self.counts = [count for count in SMALL if count + 2 in self._geometries] or [2]

    def _can_take(self, geometry: Geometry) -> bool:
        sizes = dict.fromkeys(geometry.dimensions, 2)
        drafts = (self.prober.draft("normal", self.prober.dtypes[0], geometry, sizes) for _ in range(8))
        return any(is_defined(within_limits(draft)) for draft in drafts)

    def has(self, name: str) -> bool:
        """Whether the op has this argument or dimension."""
        return name in (*self.prober.signature.dimensions, *[arg.name for arg in self.prober.op.args])

    def count(self) -> int:
        """Of spatial axes. Two are the most common."""
        return self.prober.next_within("axes", (1, 2, 2, 3), self.counts)

    def draft(
        self,
        size: Sequence[int] | None = None,
        channels: Channels = _FEW,
        /,
        *,
        theme: Theme = "normal",
        dtype: str | None = None,
        grad: bool | None = None,
        subject: int = 0,
        ndim: int | None = None,
        **wishes: Any,
    ) -> Draft:
        """`wishes` are arguments, and `kernel` may be a dimension. Other arguments keep their defaults."""
        prober = self.prober
        size = SMALL[self.count()] if size is None else tuple(size)
        wanted = ndim or len(size) + 2
        geometry = self._geometries[min(self._geometries, key=lambda one: abs(one - wanted))]
        grad = prober.has_gradient and (prober.next("grad", (True, True, False)) if grad is None else grad)
        theme = (theme, "normal") if isinstance(theme, str) else theme
        data = [one.name for one in prober.op.inputs if not one.optional]
        sizes = _sizes(geometry, size, channels, wishes.get("kernel", 3), bool(ndim))
        draft = prober.draft(
            theme,
            dtype or prober.dtype(FLOATS),
            geometry,
            sizes,
            grad=grad,
            subject=data[subject % len(data)],
        )
        args = dict(draft.args)
        for arg in prober.op.args:
            if arg.name not in prober.scope.choices:
                usual = args[arg.name] if arg.default is REQUIRED else arg.default
                args[arg.name] = {"groups": channels.groups, **wishes}.get(arg.name, usual)
        upstream = draft.upstream and replace(draft.upstream, fill="normal")
        return replace(draft, args=args, upstream=upstream)

    def usual(self, size: Sequence[int] | None = None, channels: Channels = _FEW, /, **more: Any) -> Draft:
        """With the arguments of some common layer."""
        prober = self.prober
        kernel, stride, padding = prober.next("window", ((3, 1, 1), (3, 2, 1), (2, 2, 0), (3, 1, 0)))
        wishes: dict[str, Any] = {"kernel": kernel, "stride": stride, "padding": padding}
        wishes["output_size"] = prober.next("output size", (1, 2, 3, 4))
        wishes["pad"] = prober.next("pad", (1, 2, (1, 2, 2, 0, 0, 1)))
        wishes["scale_factor"] = prober.next("factor", (2.0, 0.5, 1.5))
        for arg in prober.free_args("choice"):
            wishes[arg.name] = prober.next(arg.name, (arg.default, *arg.examples))
        return self.draft(size, channels, **wishes | more)


def _sizes(geometry: Geometry, size: Shape, channels: Channels, kernel: Any, bare: bool) -> dict[str, int]:
    """At another rank the last axes stay, and one that is added is long enough for a small window."""
    count = geometry.ndim - 2
    spatial = (3,) * max(count - len(size), 0) + size
    lead = (channels.batch, channels.groups * channels.each)
    if bare or count < 1:
        return geometry.shaped(((2,) * 6 + lead + size)[-geometry.ndim :])
    sizes = geometry.shaped((*lead, *spatial[-count:]))
    if "groups" in sizes:
        sizes |= {"groups": channels.groups, "channels": channels.each, "filters": channels.filters}
        taps = (1, 1, *kernel) if isinstance(kernel, tuple) else (kernel,) * 3
        sizes |= {f"kernel.{at}": taps[-at] for at in range(1, count + 1)}
    return sizes
