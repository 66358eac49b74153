"""The peers of `speed.py`. `speed_peers.py NAME OP...` prints calls per CPU-second, after start-up."""

import sys
import time

import numpy as np
import torch


def opinfo(ops):
    """Sample, op, NumPy reference and `assert_close`, as PyTorch's own tests of reductions do."""
    from torch.testing._internal.common_methods_invocations import op_db

    entries = [one for one in op_db if one.name in ops and one.ref and not one.variant_test_name]
    assert len(entries) == len(ops)
    start, count = time.process_time(), 0
    while count < 10_000:
        for entry in entries:
            for sample in entry.sample_inputs("cpu", torch.float32):
                got, arrays = entry(sample.input, *sample.args, **sample.kwargs), sample.numpy()
                wanted = torch.as_tensor(entry.ref(arrays.input, *arrays.args, **arrays.kwargs))
                torch.testing.assert_close(
                    got, wanted, equal_nan=True, check_dtype=False, rtol=1e-3, atol=1e-3
                )
                count += 1
    return count / (time.process_time() - start)


def hypothesis(ops):
    """Arrays from `hypothesis.extra.numpy`, of at most 64 elements, with `assert_allclose`."""
    from hypothesis import HealthCheck, given, settings, strategies
    from hypothesis.extra import numpy

    count = 0
    shapes = numpy.array_shapes(max_dims=3, max_side=4)

    @settings(max_examples=3000, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(
        numpy.arrays(np.float32, shapes, elements=strategies.floats(-2, 2, width=32)),
        strategies.sampled_from(ops),
        strategies.sampled_from([0, -1]),
    )
    def test(x, op, axis):
        nonlocal count
        count += 1
        got = getattr(torch, op)(torch.from_numpy(x), dim=axis)
        np.testing.assert_allclose(got.numpy(), getattr(np, op)(x, axis=axis), rtol=1e-3, atol=1e-3)

    start = time.process_time()
    test()
    return count / (time.process_time() - start)


def softmax(shape):
    """Half precision against float64. This one is timed from outside."""
    x = torch.randn([*map(int, shape)], dtype=torch.float16)
    torch.testing.assert_close(x.softmax(-1), x.softmax(-1, torch.float64).half())


if __name__ == "__main__":
    import warnings

    warnings.simplefilter("ignore")
    print({"opinfo": opinfo, "hypothesis": hypothesis, "softmax": softmax}[sys.argv[1]](sys.argv[2:]))
