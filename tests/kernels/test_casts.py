"""The kernels of the casts compile for real GPUs, and refuse what has no meaning. The probes judge values."""

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("triton")

from kernel_compile import compile_launch  # noqa: E402

from opconform.kernels.machine import tracing  # noqa: E402
from opconform.kernels.pointwise import casts  # noqa: E402


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


@pytest.mark.parametrize("target", ["sm_90", "gfx942"])
def test_they_compile_without_spills(target):
    with tracing() as launches:
        casts.astype(meta(4096, 4096), torch.bfloat16)
        casts.quantize(meta(4096, 4096), meta(4096, 32), block_size=128, dtype=torch.float8_e4m3fn)
    compiled = [compile_launch(launch, target) for launch in launches]
    assert [(one.spilled_bytes, one.widest_load) for one in compiled] == [(0, 128)] * 2


def test_a_scale_of_another_shape_is_refused():
    with pytest.raises(ValueError, match=r"must have shape \[4, 3\]"):
        casts.quantize(meta(4, 70), meta(4, 2), block_size=32)


def test_limits_beyond_the_dtype_are_refused():
    with pytest.raises(ValueError, match=r"no range of torch\.int8"):
        casts.quantize(meta(4), meta(), quant_max=128)
