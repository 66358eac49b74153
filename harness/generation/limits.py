"""The sizes that an op takes and can afford. Drafts are moved onto them."""

import bisect
import functools
from collections.abc import Callable, Sequence

from opconform.adapters.scope import Scope
from opconform.generation.building import build, sketch
from opconform.generation.drafts import Draft
from opconform.reference import MalformedCall, UndefinedCall
from opconform.reference.model.dimensions import group_of
from opconform.reference.model.signature import Signature

_ANY = range(1 << 62)
_SMALL = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20, 24, 32, 48, 64, 96, 128, 256)
_STARTS = (1, 4, 8, 32, 96, 240)
_FEW_ELEMENTS = 1 << 16


def allowed_sizes(signature: Signature, dimension: str) -> Sequence[int]:
    """In ascending order."""
    given = signature.sizes.get(dimension) or signature.sizes.get(group_of(dimension)) or _ANY
    return given if isinstance(given, range) and given.step > 0 else sorted(given)


def is_defined(draft: Draft) -> bool:
    try:
        return build(draft)[1].result is not None
    except (MalformedCall, UndefinedCall):
        return False


def has_hidden_limits(scope: Scope) -> bool:
    """Whether only trying shows which sizes make a valid call: for a formula, or beside a pinned k."""
    op = scope.declaration
    return bool(op.estimate or op.signature.fit) or any(
        arg.fit and arg.name in scope.pinned for arg in op.args
    )


def room_for(draft: Draft) -> int:
    """How many elements it may grow to, where a size is forced on it."""
    return max(2 * draft.elements, _FEW_ELEMENTS)


def within_limits(draft: Draft) -> Draft:
    """At the nearest sizes that the signature allows, and small enough for the op's cost."""
    signature = draft.signature
    allowed = {name: allowed_sizes(signature, name) for name in draft.sizes}
    for arg in signature.args:
        if arg.kind == "numbers" and arg.name in draft.scope.fixed:
            allowed[signature.inputs[0].many] = [len(draft.scope.fixed[arg.name])]
    if has_hidden_limits(draft.scope) and not signature.fit:
        allowed |= _learned(draft)
    if any(sizes is not _ANY for sizes in allowed.values()):
        room = room_for(draft)
        draft = draft.at({name: _nearest(allowed[name], size) for name, size in draft.sizes.items()})
        draft = _shrunk(draft, allowed, lambda one: one.elements / room)
    draft = _suiting_arguments(draft)
    return _suiting_arguments(_shrunk(draft, allowed, excess_cost)) if draft.scope.declaration.cost else draft


def _suiting_arguments(draft: Draft) -> Draft:
    fit = draft.signature.fit
    try:
        return draft.at(fit(draft.sizes, sketch(draft).args)) if fit else draft
    except (MalformedCall, UndefinedCall):  # it is left out later
        return draft


def _nearest(allowed: Sequence[int], size: int) -> int:
    """Rounded up, since an odd size is meant to lie past a seam."""
    return allowed[min(bisect.bisect_left(allowed, size), len(allowed) - 1)]


def excess_cost(draft: Draft) -> float:
    cost = draft.scope.declaration.cost
    try:
        return (cost(sketch(draft)) or 0) / draft.budget if cost else 0
    except (MalformedCall, UndefinedCall):  # it is left out, or fitted, later
        return 0


def _shrunk(draft: Draft, allowed: dict[str, Sequence[int]], excess: Callable[[Draft], float]) -> Draft:
    """The longest dimension is what a probe is about, so the others give way first, down to a few."""
    longest = max(draft.sizes, key=draft.sizes.__getitem__, default="")
    while (factor := excess(draft)) > 1:
        sizes = draft.sizes
        smaller = {name: _reduced(allowed[name], size, factor) for name, size in sizes.items()}
        movable = [name for name in sizes if smaller[name] < sizes[name]]
        if not movable:
            break
        name = max(movable, key=lambda one: (one != longest and sizes[one] > 4, sizes[one]))
        draft = draft.at({name: smaller[name]})
    return draft


def _reduced(allowed: Sequence[int], size: int, factor: float) -> int:
    """To a power of two, or to just past one if it was odd. Cost may grow as the square of a size."""
    target = min(max(size / max(factor**0.5, 2), min(size / 2, 4), 1), size)
    power = 1 << max(int(target).bit_length() - 1, 0)
    return min(_nearest(allowed, power + (size % 2 and power > 2)), size)


def _learned(draft: Draft) -> dict[str, Sequence[int]]:
    """A formula does not declare that its window needs 5 rows, or its halves an even width: try it."""
    scope = draft.scope  # what one kernel's example shows must not change the probes of another
    key = (scope.declaration, tuple(draft.axes.items()), repr((draft.args, scope.fixed, scope.example_sizes)))
    if key not in _LEARNED:
        if len(_LEARNED) > 1024:
            _LEARNED.clear()
        _LEARNED[key] = _least_sizes_and_steps(draft)
    return _LEARNED[key]


_LEARNED: dict[object, dict[str, Sequence[int]]] = {}


def _least_sizes_and_steps(draft: Draft) -> dict[str, Sequence[int]]:
    draft = draft.plain()
    allowed = {name: allowed_sizes(draft.signature, name) for name in draft.sizes}
    example = {name: size for name, size in draft.scope.example_sizes.items() if name in allowed}
    starts = [{name: _nearest(allowed[name], size) for name in allowed} for size in _STARTS]
    starts.insert(2, starts[1] | example)
    pinned = [
        draft.scope.fixed.get(arg.name, draft.args.get(arg.name)) for arg in draft.signature.args if arg.fit
    ]
    asked = sorted({size for size in pinned if isinstance(size, int) and size > 0})
    starts[3:3] = [starts[0] | {name: size} for size in asked for name in allowed]
    if not (anchor := next(filter(is_defined, map(draft.at, starts)), None)):
        return {}
    learned: dict[str, Sequence[int]] = {}
    for name, sizes in allowed.items():
        if not isinstance(sizes, range) or len(sizes) < 8:
            continue
        takes = functools.partial(lambda name, size: is_defined(anchor.at({name: size})), name)
        known = anchor.sizes[name]
        least = next(filter(takes, [size for size in _SMALL if size < known and size in sizes]), known)
        steps = [step * sizes.step for step in (1, 2, 3, 4, 8, 16, max(least // sizes.step, 1))]
        steps = [step for step in steps if least + 5 * step in sizes]
        # A size that cannot move alone may be tied to another's, which is for the fitter to find.
        step = next((step for step in steps if all(takes(least + n * step) for n in (5, 4, 1))), None)
        if step and (least, step) != (max(sizes.start, 1), sizes.step):
            learned[name] = range(least, sizes.stop, step)
    return learned
