"""A formula's intervals for one call: as many noisy runs as an answer needs, and whether they can tell."""

import functools
import math
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from opconform.reference.bounds.intervals import (
    ALSO_ANY,
    ALSO_NAN,
    OPEN,
    Enclosure,
    Expected,
    flushed,
    rounded,
)
from opconform.reference.comparison import outside
from opconform.reference.expectation import Expectation
from opconform.reference.model.call import Call, Tensor, TensorType, UndefinedCall
from opconform.reference.model.dialects import FLOAT32_MATMUL, FLUSH_SUBNORMALS, SWITCHES, Dialect, flushes
from opconform.reference.model.dtypes import ALL_FLOATS, FLOAT8, FLOATS, FORMATS, NUMPY, Array, convert
from opconform.reference.steps import choices
from opconform.reference.steps.chain import Chain
from opconform.reference.steps.declaration import Formula
from opconform.reference.steps.edges import Edges, edges_of
from opconform.reference.steps.errors import Setting, format_of, least_nonzero
from opconform.reference.steps.programs import program_of, survey, upstreams_of
from opconform.reference.steps.running import isolated, name_of, to_torch
from opconform.reference.steps.sampling import Sampler
from opconform.reference.steps.schedule import STAGES, is_last_stage
from opconform.reference.steps.tape import Step
from opconform.reference.steps.weakness import Width, too_wide
from opconform.reference.steps.widths import width_of

_LARGE = 1 << 18  # elements in one tensor


def fitted(formula: Formula, call: Call, returns: str | None) -> Call:
    """The call with its result's type, and with an upstream for each float output."""
    first, *later = survey(formula, call).outputs
    first = TensorType(returns if returns and not call.out else first.dtype, first.shape)
    if not call.grad:
        return replace(call, result=first)
    floats = [
        pair
        for pair in zip(call.declaration.outputs, [first, *later], strict=True)
        if pair[1].dtype in FLOATS
    ]
    if not (floats and formula.differentiated(call)):
        raise UndefinedCall("only floats have gradients")
    values, upstreams = call.grad.values, {}
    for at, (name, wanted) in enumerate(floats):
        # Each later upstream is shifted and scaled, so that a kernel that mixes two of them up fails.
        own = np.roll(values, at).astype(np.float64) * (-0.75) ** at if at else values
        own = own if own.shape == wanted.shape else np.resize(own, wanted.shape)
        upstreams[name] = Tensor(
            np.asarray(convert(own, wanted.dtype), order="C"), wanted.dtype, wanted.shape
        )
    grad = upstreams.pop(floats[0][0])
    if values.shape == grad.shape:
        grad = replace(call.grad, values=grad.values, dtype=grad.dtype)
    elif not values.ndim:
        grad = replace(grad, layout=call.grad.layout)
    return replace(call, result=first, grad=grad, later_grads=call.later_grads or upstreams)


def estimate(formula: Formula, call: Call, dialect: Dialect, returns: str | None) -> Expectation:
    call = fitted(formula, call, returns)
    found = Estimate(formula, call, dialect)
    outputs = _Lazy(list(found.first.centres), found.first_interval)
    call = found.call = replace(call, dialect=dialect.asked)
    return Expectation(call, outputs, refine=found.refine, weak=found.first_weakness)


class _Lazy(Mapping[str, Expected]):
    """The judge refines an expectation before it looks at any interval."""

    def __init__(self, names: list[str], find: Callable[[str], Expected]) -> None:
        self._names, self._find = names, functools.cache(find)

    def __getitem__(self, name: str) -> Expected:
        if name not in self._names:
            raise KeyError(name)
        return self._find(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def answer_of(got: Array, dtype: str) -> Any:
    return to_torch(Tensor(got, dtype, got.shape))


class Estimate:
    def __init__(self, formula: Formula, call: Call, dialect: Dialect) -> None:
        self.call, self.dialect = call, dialect
        given = {**call.inputs, **upstreams_of(call)}
        self.seed = zlib.crc32(
            repr((call.op, call.shapes, call.x.dtype)).encode() + call.x.values.flat[:16].tobytes()
        )
        with isolated():
            self.tensors = {name: to_torch(one) for name, one in given.items()}
            # Torch has little arithmetic in float8.
            self.tensors |= {
                name: self.tensors[name].float() for name in given if given[name].dtype in FLOAT8
            }
            program = program_of(formula, call)
            if program.may_use_tf32 and dialect[FLOAT32_MATMUL] == "tf32":
                program = program_of(formula, call, tf32=True)
        self.program = program
        values = [one for step in program.noisy.steps for one in (*step.operands, *step.results)]
        self.large = max([one.size for one in values], default=0) > _LARGE
        # The injected errors dwarf those of float32 itself, which halves the cost of a run.
        single = self.large and not any(one.dtype in (torch.float64, torch.complex128) for one in values)
        upstream = max(
            [float(self.tensors[name].abs().max()) for name, one in upstreams_of(call).items() if one.size],
            default=1,
        )
        self.setting = Setting(torch.float32 if single else torch.float64, self._flushes, max(1, upstream))
        with isolated(threads=self.large):
            self.first, self.edges = self._begin({})
            self.choices = {name: one for name, one in program.choices.items() if self._is_open(one.ranking)}
            self.flushing = {name for name in program.outputs if self._may_flush(name)}
            self.first.run_until(STAGES[0])
            self._furthest, self._stages = self.first.copy(), {STAGES[0]: self.first}
            self.first_widths = {name: width_of(self.first, self.edges, name) for name in program.outputs}
            self.first_weakness = self._weakness(self.edges, self.first_widths)

    def _flushes(self, dtype: torch.dtype) -> bool:
        return flushes(self.dialect[FLUSH_SUBNORMALS], name_of(dtype))

    def _may_flush(self, name: str) -> bool:
        dtype, exact = self.program.outputs[name].dtype, self.first.centres[name]
        if not (name_of(dtype) in FLOATS and exact.numel()):
            return False
        return least_nonzero(exact.abs()) < 2 * format_of(dtype).normal and self._flushes(dtype)

    def _is_open(self, ranking: Step) -> bool:
        """Whether a sound kernel may choose other indices than the formula does."""
        if ranking.operands[0] in self.first.chain.noisy or not choices.first_wins(ranking):
            return True
        return ranking.name != "sort" and self.dialect[SWITCHES["arg_ties"]] == "any"

    def _begin(self, followed: Mapping[Step, Any]) -> tuple[Sampler, Edges]:
        signature = self.call.declaration.signature
        masks = {name for name in self.call.inputs if signature.input(name).values == "mask"}
        try:
            chain = Chain(self.program, self.tensors, self.setting, followed)
        except (IndexError, RuntimeError) as error:
            raise UndefinedCall(
                f"the formula raises on these values: {str(error).splitlines()[0]}"
            ) from error
        edges = edges_of(chain, masks)
        floats = [
            one
            for name, one in chain.exact.items()
            if one.is_floating_point() and not name.startswith("grad.")
        ]
        if self.call.grad and any(one.sum().isnan() for one in floats):
            edges.may_not_be_finite |= {name for name in chain.exact if name.startswith("grad.")}
        return Sampler(chain, self.seed, self.large, edges.flushed), edges

    def first_interval(self, name: str) -> Expected:
        with isolated(threads=self.large):
            return self._interval(self.first, self.edges, name)

    def refine(self, answers: Mapping[str, Array]) -> Expectation:
        """Each answer goes through the same stages from the first, so that no verdict depends on another."""
        wanted = {name: (one.shape, NUMPY[name_of(one.dtype)]) for name, one in self.program.outputs.items()}
        answers = {name: got for name, got in answers.items() if wanted.get(name) == (got.shape, got.dtype)}
        outputs: dict[str, Expected] = {}
        widths: dict[str, Width] = {}
        with isolated(threads=self.large):
            begun, edges = self.following(answers)
            for runs in STAGES:
                sampler = self._after(runs, begun, shared=edges is self.edges and not self.large)
                for name in [name for name in wanted if name not in outputs]:
                    if found := self._settled(sampler, edges, name, answers.get(name)):
                        unchanged = runs == STAGES[0] and edges is self.edges
                        width = self.first_widths[name] if unchanged else width_of(sampler, edges, name)
                        outputs[name], widths[name] = (
                            found,
                            width._replace(branches=found.accepts is _anything),
                        )
                if len(outputs) == len(wanted):
                    break
        outputs = {name: outputs[name] for name in wanted}
        return Expectation(self.call, outputs, refine=self.refine, weak=self._weakness(edges, widths))

    def _after(self, runs: int, sampler: Sampler, shared: bool) -> Sampler:
        """Runs that follow no choice of a kernel's are the same for every answer, so small ones are kept."""
        if not shared:
            sampler.run_until(runs)
            return sampler
        if runs not in self._stages:
            self._furthest.run_until(runs)
            self._stages[runs] = self._furthest.copy()
        return self._stages[runs]

    def _settled(self, sampler: Sampler, edges: Edges, name: str, got: Array | None) -> Expected | None:
        """An output's interval, unless more runs might still admit the answer."""
        if got is None:
            return self._interval(sampler, edges, name)
        radius = self.radius(sampler, edges, name) if sampler.centres[name].is_floating_point() else None
        excess = self._excess(sampler, name, got, radius)
        is_far = got.dtype.kind in "iub" or not np.isfinite(got).all()
        is_final = is_last_stage(sampler.runs, math.inf if is_far else excess)
        if excess > 1 and not is_final:
            return None
        found = self._interval(sampler, edges, name, radius)
        if outside(found, got) is None:
            return found
        return None if not is_final else replace(found, accepts=_anything) if sampler.misread else found

    def following(self, answers: Mapping[str, Array]) -> tuple[Sampler, Edges]:
        """Runs in which each ranking goes as it did in the kernel, if the kernel says how that was."""
        given = {name: one for name, one in self.choices.items() if name in answers}
        if not given:
            return self.first.copy(), self.edges
        keys = self.first.chain.values([one.ranking.operands[0] for one in given.values()])
        return self._begin(
            {
                one.ranking: choices.completed(one, _indices(answers[name]), keys[one.ranking.operands[0]])
                for name, one in given.items()
            }
        )

    def radius(self, sampler: Sampler, edges: Edges, name: str) -> Any:
        """Infinite where the output is not judged."""
        radius = sampler.radius(name)
        if name in edges.least:
            radius = radius + edges.least[name]
        radius = radius.nan_to_num(math.inf, math.inf)
        return radius.masked_fill_(edges.free[name], math.inf) if name in edges.free else radius

    def _excess(self, sampler: Sampler, name: str, got: Array, radius: Any) -> float:
        """At least how many times its radius the answer is off. It is cheaper to find than an interval."""
        dtype = name_of(self.program.outputs[name].dtype)
        if dtype not in FLOATS or not got.size or name in self.flushing:  # the interval will tell
            return 0
        centre, form = sampler.centres[name], FORMATS[dtype]
        answer = answer_of(got, dtype).to(centre.dtype)
        beyond = (
            (answer - centre).abs_().sub_(answer.abs(), alpha=form.unit + 2 * format_of(centre.dtype).unit)
        )
        ratios = beyond.sub_(form.smallest_subnormal).div_(radius)
        return float(ratios.nan_to_num_(0).max())

    def _interval(self, sampler: Sampler, edges: Edges, name: str, radius: Any = None) -> Expected:
        dtype, exact = name_of(self.program.outputs[name].dtype), sampler.chain.exact[name]
        if dtype in ALL_FLOATS:
            radius = self.radius(sampler, edges, name) if radius is None else radius
            enclosure = enclosed(name, exact, radius, edges, sampler.centres[name])
            found = rounded(_saturated(enclosure, dtype) if dtype in FLOAT8 else enclosure, dtype)
            return flushed(found) if name in self.flushing else found
        low, high = map(np.asarray, sampler.spreads[name])
        free = edges.free[name].numpy() if name in edges.free else np.False_
        if free.any():
            least, most = (False, True) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            low, high = (
                np.where(free, NUMPY[dtype].type(least), low),
                np.where(free, NUMPY[dtype].type(most), high),
            )
        if (choice := self.choices.get(name)) is None or choice.ranking not in sampler.chain.followed:
            return Expected(dtype, exact.numpy(), low, high)
        assert sampler.watch
        # These runs follow the kernel's choice, so only the first show where an overflow makes a tie.
        if name in self.edges.free:
            free = free | self.edges.free[name].numpy()
        x, radius = sampler.watch.ranked(choice.ranking)
        exact = self.first.chain.exact[name].numpy()
        return Expected(
            dtype,
            exact,
            exact,
            exact,
            None,
            lambda got: choices.valid(choice, _indices(got), x, radius).numpy() | free,
        )

    def _weakness(self, edges: Edges, widths: Mapping[str, Width]) -> str:
        if step := edges.overflow or self.edges.overflow:
            dtype, line = name_of(step.results[0].dtype), step.place.line
            return f"the formula itself overflows {dtype} in {step.title}{f' ({line})' if line else ''}"
        return too_wide(widths, self._size_of_given, "formula")

    def _size_of_given(self, is_gradient: bool) -> float:
        given = self.tensors["upstream."] if is_gradient else next(iter(self.tensors.values()))
        return float(given.double().abs().nanmean())


def _indices(got: Array) -> Any:
    return torch.from_numpy(got.astype(np.int64))


def enclosed(name: str, exact: Any, radius: Any, edges: Edges, centre: Any) -> Enclosure:
    """`centre` is `exact` in the dtype of the runs. Ends in float32 are several times cheaper to round."""
    anything = name in edges.may_not_be_finite
    if not anything and math.isfinite((high := centre + radius).sum()):
        return Enclosure(exact.numpy(), (centre - radius).numpy(), high.numpy())
    low, high = exact - radius, exact + radius
    # An infinity must come out as one, or as NaN. No gradient is judged there, and no NaN that has no source.
    infinite = exact.isinf() & (not name.startswith("grad."))
    infinite = infinite & ~edges.free[name] if name in edges.free else infinite
    nan = edges.must_be_nan.get(name, torch.zeros_like(infinite))
    fixed = infinite | nan
    free = ~high.isfinite() & ~fixed
    low, high = (
        exact.where(fixed, end.masked_fill(free, limit))
        for end, limit in ((low, -math.inf), (high, math.inf))
    )
    also = free * (ALSO_ANY | OPEN) | infinite * ALSO_ANY | nan * ALSO_NAN | ~nan * (anything * ALSO_ANY)
    return Enclosure(exact.numpy(), low.numpy(), high.numpy(), also.to(torch.uint8).numpy())


def _saturated(found: Enclosure, dtype: str) -> Enclosure:
    """A cast to float8 may always saturate, as CUDA's does. It must, if torch's own does."""
    form = FORMATS[dtype]
    beyond = np.maximum(-found.low, found.high) >= form.largest * (1 + form.unit / 2)
    overflows = not torch.tensor(2 * form.largest, device="cpu").to(getattr(torch, dtype)).float().isfinite()
    exact, low, high = (
        np.asarray(np.clip(one, -form.largest, form.largest)) for one in (found.exact, found.low, found.high)
    )
    also = (beyond & overflows) * np.uint8(ALSO_ANY) | (np.uint8(0) if found.also is None else found.also)
    return Enclosure(exact, low, high, np.asarray(also) if also.any() else None)


def _anything(got: Array) -> Array:
    return np.ones(got.shape, bool)
