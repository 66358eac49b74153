"""Running a user's function on the CPU in its own dtypes, to see its ops, its outputs and its cost."""

import contextlib
import functools
import math
import sys
import sysconfig
import threading
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from opconform.reference.model.call import Tensor, gather_lists
from opconform.reference.model.dtypes import DTYPES, FLOAT8, NUMPY
from opconform.reference.steps.problems import FormulaError, Line
from opconform.reference.steps.rules import PRODUCTS
from opconform.reference.steps.sketching import SKETCHED_FROM, sketch, sketched, work_of
from opconform.reference.steps.tape import HALVES

aten = torch.ops.aten

_LOCK = threading.RLock()  # torch's switches belong to the whole process
_COMPUTED = 1 / 32  # of the most work: what one op may take if its arithmetic cannot be left out
_HEAVY = PRODUCTS | {"addmm", "baddbmm"}
_UNDECLARED_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "_reshape_alias", "set_"}
_NOT_THE_USERS = (str(Path(torch.__file__).parent), str(Path(__file__).parents[2]))


class TooCostly(BaseException):
    """Stops a run, with its work so far. A formula's own `except Exception` must not catch it."""


class Facts(NamedTuple):
    name: str
    is_view: bool
    is_composite: bool
    is_pointwise: bool
    writes: tuple[tuple[int, str], ...]  # the position and name of each argument that it changes
    may_draw: bool
    reads: bool  # Python, or the shape of its result, may learn the values of its operands


@functools.cache
def facts_of(op: Any) -> Facts:
    name, tags = op.overloadpacket.__name__, op.tags
    arguments, has_kernel = enumerate(op._schema.arguments), torch._C._dispatch_has_kernel_for_dispatch_key
    return Facts(
        name,
        op.is_view or torch.Tag.inplace_view in tags or name in _UNDECLARED_VIEWS,
        op.namespace != "prim"
        and has_kernel(op.name(), "CompositeImplicitAutograd")
        and not has_kernel(op.name(), "CPU"),
        torch.Tag.pointwise in tags,
        tuple([(at, one.name) for at, one in arguments if one.alias_info and one.alias_info.is_write]),
        torch.Tag.nondeterministic_seeded in tags,
        torch.Tag.data_dependent_output in tags
        or torch.Tag.dynamic_output_shape in tags
        or "index_put" in name,
    )


def tensors_in(items: Iterable[Any]) -> list[Any]:
    found = []
    for item in items:
        if isinstance(item, torch.Tensor):
            found.append(item)
        elif isinstance(item, list | tuple):
            found += [one for one in item if isinstance(one, torch.Tensor)]
    return found


def revealed(facts: Facts, args: Sequence[Any]) -> list[Any]:
    """The operands of an op that `reads` whose values become known."""
    if facts.name == "index" or "index_put" in facts.name:
        masks = [one for one in tensors_in(args[1]) if one.dtype in (torch.bool, torch.uint8)]
        return masks if facts.name == "index" or args[2].numel() != 1 else []
    return tensors_in(args[1:] if facts.name == "masked_select" else args)


@contextlib.contextmanager
def isolated(threads: bool = False) -> Iterator[None]:
    """Torch on one thread, whatever mode the caller is in, and as it was afterwards."""
    with _LOCK, torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        before = torch.get_num_threads()
        if before > 1 and not threads:
            torch.set_num_threads(1)
        try:
            yield
        finally:
            if torch.get_num_threads() != before:
                torch.set_num_threads(before)


@contextlib.contextmanager
def _plain_ops() -> Iterator[None]:
    """Attention and recurrent layers as their docs write them, and not as one fused op."""
    cuda, mkldnn = torch.backends.cuda, torch._C._get_mkldnn_enabled()
    flash, math_, narrow = (
        cuda.flash_sdp_enabled(),
        cuda.math_sdp_enabled(),
        cuda.fp16_bf16_reduction_math_sdp_allowed(),
    )

    def switch(mkldnn: bool, flash: bool, math_: bool, narrow: bool) -> None:
        torch._C._set_mkldnn_enabled(mkldnn)
        cuda.enable_flash_sdp(flash)
        cuda.enable_math_sdp(math_)
        cuda.allow_fp16_bf16_reduction_math_sdp(narrow)

    switch(False, False, True, True)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        switch(mkldnn, flash, math_, narrow)


def to_torch(tensor: Tensor) -> Any:
    """It may share the tensor's memory."""
    values = np.require(tensor.values, NUMPY[tensor.dtype], ["C", "W", "A"])
    if tensor.dtype in ("bfloat16", *FLOAT8):
        bits = torch.from_numpy(values.view(f"i{values.itemsize}"))
        return bits.view(getattr(torch, tensor.dtype)).reshape(tensor.shape)
    return torch.from_numpy(values).reshape(tensor.shape)


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


@functools.cache
def _is_formula(file: str) -> bool:
    standard = file.startswith(sysconfig.get_path("stdlib")) and "-packages" not in file
    return not (standard or file.startswith(_NOT_THE_USERS) or file.startswith("<frozen"))


def current_line() -> Line | None:
    """The innermost line of the running formula."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code is not Runner.call.__code__:
        if _is_formula(frame.f_code.co_filename):
            return Line(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None


class _OnTheCpu(TorchFunctionMode):
    """Keeps tensors off the GPU, and sees the ways out of torch that are not dispatched."""

    def __init__(self, runner: "Runner") -> None:
        super().__init__()
        self.runner = runner

    def __torch_function__(self, function: Any, types: Any, args: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if function is torch.Tensor.cuda or function is torch.Tensor.pin_memory:
            return args[0]
        if function is torch.Tensor.to and len(args) > 1 and type(args[1]) in (str, int, torch.device):
            args = (args[0], "cpu", *args[2:])
        elif function in (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.__array__):
            self.runner.read(args[0], leaves_torch=function is not torch.Tensor.tolist)
        if keywords.get("device") is not None:
            keywords = {**keywords, "device": "cpu"}
        return function(*args, **keywords)


class Runner(TorchDispatchMode):
    """Adds up the work of each op. If `dry`, it leaves out the arithmetic of large ones."""

    def __init__(self, dry: bool, most_work: float = math.inf) -> None:
        super().__init__()
        self.dry, self.most_work = dry, most_work
        self.work = 0.0
        self.has_sketched_integers = False
        self.has_read = False  # what the formula does may then depend on the values

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """The default imports Dynamo, which takes as long as importing torch."""
        return False

    def given(self, tensor: Tensor) -> Any:
        """An input that the formula may write."""
        self.spend(tensor.size)
        dtype = getattr(torch, tensor.dtype)
        if self.dry and dtype.is_floating_point and tensor.size > SKETCHED_FROM:
            return sketch(tensor.shape, dtype)
        return to_torch(tensor).clone()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Raises FormulaError for whatever the formula raises."""
        try:
            with _plain_ops(), self:
                yield
        except FormulaError:
            raise
        except Exception as error:
            frames = [one for one in traceback.extract_tb(error.__traceback__) if _is_formula(one.filename)]
            line = Line(frames[-1].filename, frames[-1].lineno or 0) if frames else None
            message = str(error).strip().partition("\n")[0].rstrip(".")
            raise FormulaError("raises", f"raises {type(error).__name__}: {message}", line) from error

    def call(
        self, function: Callable[..., Any], tensors: Mapping[str, Any], args: Mapping[str, Any]
    ) -> list[Any]:
        with _OnTheCpu(self):
            outputs = tree_leaves(function(**gather_lists(tensors), **args))
        for one in outputs or [None]:
            if not isinstance(one, torch.Tensor):
                raise FormulaError("returns", f"returns {type(one).__name__}")
            if name_of(one.dtype) not in DTYPES + FLOAT8 or one.layout != torch.strided:
                raise FormulaError(
                    "dtype", f"returns a tensor of {name_of(one.dtype)}, {name_of(one.layout)}"
                )
        return list(outputs)

    def read(self, tensor: Any, leaves_torch: bool = False) -> None:
        self.has_read = True

    def may_skip(self, operands: Sequence[Any]) -> bool:
        return True

    def spend(self, work: float) -> None:
        self.work += work
        if self.work > self.most_work:
            raise TooCostly(self.work)

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), keywords: Any = None) -> Any:
        facts, keywords = facts_of(op), keywords or {}
        if facts.is_view:
            return op(*args, **keywords)
        if facts.reads and revealed(facts, args):
            self.has_read = True
        return self.perform(op, facts, args, keywords)

    def perform(self, op: Any, facts: Facts, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        operands = tensors_in(args)
        work = work_of(facts.name, facts.is_pointwise, args, operands)
        self.spend(work)
        if facts.may_draw:
            return _undrawn(op, args, keywords)
        skips = self.dry and work > SKETCHED_FROM and not facts.writes and self.may_skip(operands)
        if skips and (found := sketched(op, facts.name, facts.is_pointwise, args, keywords)) is not None:
            self.has_sketched_integers |= any(not one.is_floating_point() for one in tensors_in([found]))
            return found
        if work > self.most_work * _COMPUTED:
            raise TooCostly(self.work)
        # Half matrix products are slow on most CPUs, and some other ops exist only on a GPU.
        if facts.name not in _HEAVY:
            with contextlib.suppress(NotImplementedError):
                return op(*args, **keywords)
        dtypes = {one.dtype for one in operands if one.is_floating_point()}
        if len(dtypes) != 1 or (half := dtypes.pop()) not in HALVES or facts.writes:
            return op(*args, **keywords)
        return cast_all(op(*cast_all(args, half, torch.float32), **keywords), torch.float32, half)


def cast_all(item: Any, source: torch.dtype, target: torch.dtype) -> Any:
    if isinstance(item, list | tuple):
        return type(item)([cast_all(one, source, target) for one in item])
    return item.to(target) if isinstance(item, torch.Tensor) and item.dtype == source else item


def _undrawn(op: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Such an op draws nothing outside training."""
    generator = keywords.get("generator") or torch.default_generator
    state = generator.get_state()
    found = op(*args, **keywords)
    if not torch.equal(state, generator.get_state()):
        generator.set_state(state)
        raise FormulaError("random", f"draws random numbers with {facts_of(op).name}", current_line())
    return found
