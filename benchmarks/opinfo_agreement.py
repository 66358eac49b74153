"""Whether the reference agrees with PyTorch on OpInfo's samples, in float64, forward and gradient.

    python benchmarks/opinfo_agreement.py [--op OP]... [--verbose]

PyTorch's answer must lie in the reference's interval, and within 1e-9 of its exact value wherever only one
answer is valid. It exits 1 if one does not, unless the table says why PyTorch's is a little off.
"""

import argparse
import sys
import warnings
from collections import Counter

import numpy as np
import opinfo_tables
import torch
from torch.testing._internal.common_methods_invocations import op_db

from opconform.adapters.torch_tensors import to_numpy
from opconform.reference import OPS, Call, Tensor, expect
from opconform.reference.closeness import is_open
from opconform.reference.comparison import outside

_COLUMNS = ("samples", "forward", "gradient", "not expressible", "undefined", "PyTorch errs", "disagree")
_DTYPES = (torch.float64, torch.int64, torch.complex128)


def _tensor(tensor):
    values = to_numpy(tensor.contiguous()).copy()
    return Tensor(values, str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape))


def _translated(translation, sample):
    found = translation.call(sample.input, *sample.args, **sample.kwargs)
    if found is None:
        return None
    given, args = found
    names = [one.name for one in OPS[translation.op].inputs]
    return {name: given[name] for name in names if given.get(name) is not None}, args


def _agrees(expected, got):
    got = to_numpy(got)
    if got.shape != expected.shape or got.dtype != expected.low.dtype or outside(expected, got) is not None:
        return False
    scale = np.abs(expected.exact[np.isfinite(expected.exact)]).max(initial=1)
    close = np.isclose(got, expected.exact, rtol=1e-9, atol=1e-9 * scale, equal_nan=True)
    return bool(expected.accepts or (close | is_open(expected)).all())


def _gradients(translation, sample, result, upstream):
    """PyTorch's gradients, as our inputs: the translation of the sample with each tensor's in its place."""
    result.backward(upstream)

    def gradient(one):
        if not (isinstance(one, torch.Tensor) and one.requires_grad):
            return one
        return torch.zeros_like(one) if one.grad is None else one.grad.to_dense()

    given = torch.utils._pytree.tree_map(gradient, ((sample.input, *sample.args), sample.kwargs))
    inputs, _ = translation.call(*given[0], **given[1])
    return {f"grad.{name}": one for name, one in inputs.items() if one is not None}


def outcomes(translation, entry, sample):
    """The columns that one sample counts in, with a description of its call."""
    op = OPS[translation.op]
    if (translated := _translated(translation, sample)) is None:
        return ["not expressible"], ""
    tensors, args = translated
    inputs = {name: _tensor(one) for name, one in tensors.items()}
    first = next(iter(inputs.values()))
    args = op.bind(args, first.dtype, first.shape)
    returned = entry.op(sample.input, *sample.args, **sample.kwargs)
    returned = translation.result(returned, sample.input, *sample.args, **sample.kwargs)
    answers = dict(zip(op.outputs, returned if isinstance(returned, tuple) else [returned], strict=False))
    result, upstream = answers[op.outputs[0]], None
    if op.differentiable and result.requires_grad:
        upstream = torch.randn_like(result)
        answers |= _gradients(translation, sample, result, upstream)
    call = Call(op.name, inputs, args, grad=None if upstream is None else _tensor(upstream))
    expectation, described = expect(call), op.describe(call)
    if expectation.undefined:
        return ["undefined"], f"{described}: {expectation.undefined}"
    if expectation.error:
        return ["disagree"], f"{described}: the reference refuses it: {expectation.error}"
    # An input that OpInfo does not differentiate by stands for itself in `answers`.
    unasked = {f"grad.{name}" for name, one in tensors.items() if not one.requires_grad}
    judged = (expectation.outputs.keys() & answers.keys()) - unasked
    if wrong := [name for name in judged if not _agrees(expectation.outputs[name], answers[name])]:
        described += f": {', '.join(sorted(wrong))}"
        if translation.inexact and all(
            np.allclose(to_numpy(answers[name]), expectation.outputs[name].exact, 1e-7, 0) for name in wrong
        ):
            return ["PyTorch errs"], f"{described}: {translation.inexact}"
        return ["disagree"], described
    return ["forward", *["gradient"] * (upstream is not None)], described


def agreement(translation, report=lambda outcome, text: None):
    [entry] = [
        one for one in op_db if (one.name, one.variant_test_name) == (translation.entry, translation.variant)
    ]
    torch.manual_seed(0)
    counts = Counter()
    # Bitwise ops take no floats, and imag takes only complex numbers.
    dtype = next(one for one in _DTYPES if entry.supports_dtype(one, "cpu"))
    for sample in entry.sample_inputs("cpu", dtype, requires_grad=entry.supports_autograd):
        # Samples may share a tensor, whose gradients would add up.
        own = sample.transform(
            lambda one: (
                one.detach().clone().requires_grad_(one.requires_grad) if torch.is_tensor(one) else one
            )
        )
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            columns, text = outcomes(translation, entry, own)
        counts.update(["samples", *columns])
        report(columns[0], text)
    return counts


def main(arguments=None):
    table = opinfo_tables.load()
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--op", action="append", choices=sorted({one.op for one in table}))
    parser.add_argument("--verbose", action="store_true", help="also say why a sample is undefined")
    options, total, notes = parser.parse_args(arguments), Counter(), []

    def report(outcome, text):
        if outcome in ("disagree", "PyTorch errs") or (options.verbose and outcome == "undefined"):
            notes.append(f"{outcome}: {text}")

    def row(title, counts):
        print(f"| {title} | {' | '.join(str(counts[column]) for column in _COLUMNS)} |", flush=True)

    print(f"| Op: OpInfo's entry | {' | '.join(_COLUMNS)} |\n|---|{'--:|' * len(_COLUMNS)}")
    for one in table:
        if not options.op or one.op in options.op:
            row(f"{one.op}: {one.entry} {one.variant}".rstrip(), counts := agreement(one, report))
            total += counts
    row("All", total)
    print(*notes, sep="\n")
    return 1 if total["disagree"] else 0


if __name__ == "__main__":
    sys.exit(main())
