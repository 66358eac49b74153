"""The alignment that an H100 needs of a descriptor that is made in a kernel, which Triton does not check.

The compiler turns descriptors into plain loads and stores before the simulator sees them. So the front end is
made to emit an assertion for each rule.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from triton.language import core
from triton.language.semantic import TritonSemantic

from opconform.simulator.patching import shared, wrapped

_BASE = "its base must be a multiple of 16 bytes"
_STRIDE = "each stride but the last must be a multiple of 16 bytes"
RULES = (_BASE, _STRIDE)

_checking = ContextVar("checking", default=False)  # another thread may be compiling for a real GPU


def _make(stock: Any, semantic: Any, base: Any, *args: Any, **kwargs: Any) -> Any:
    descriptor = stock(semantic, base, *args, **kwargs)
    if not _checking.get():
        return descriptor

    def divides(divisor: int, value: Any) -> Any:
        rest = semantic.and_(value, semantic.make_scalar(divisor - 1, core.int64))
        return semantic.equal(rest, semantic.make_scalar(0, core.int64))

    semantic.builder.create_assert(divides(16, semantic.cast(base, core.int64)).handle, _BASE)
    elements = 128 // base.dtype.element_ty.primitive_bitwidth
    for size, stride in list(zip(descriptor.shape, descriptor.strides, strict=True))[:-1]:
        unused = semantic.less_than(size, semantic.make_scalar(2, core.int32))
        semantic.builder.create_assert(semantic.or_(unused, divides(elements, stride)).handle, _STRIDE)
    return descriptor


_hooked = shared(lambda: wrapped(TritonSemantic, "make_tensor_descriptor", _make))


@contextmanager
def checked() -> Iterator[None]:
    token = _checking.set(True)
    try:
        with _hooked():
            yield
    finally:
        _checking.reset(token)
