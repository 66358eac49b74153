"""Check the labels of the kernels in fused/ against their formulas in float64, without opconform's judge.

    python benchmarks/fused_labels.py [--corpus first|second|third] [-k TEXT] [--verbose]

An answer's excess is its largest error over the largest of: eager PyTorch's error, its correct twin's (for a
faulty kernel), and one rounding of the largest exact value. It is taken for each float output and gradient.

- A faulty kernel must have an excess of at least 8 on its witness, which must be an ordinary call.
- A correct kernel must stay under 8 on varied sizes and values, in each dtype.
- Run in float64, a correct kernel must agree with the formula to 1e-7, on those calls and on every witness.
  That separates its algebra from its rounding. The Triton kernels are tied to float32, and skip this.

Two correct kernels take their softmax gradient from a rounded output, as FlashAttention does: causal_gqa's
"flash" and biased_softmax's "online-saved-output". Where a row's weights are nearly one-hot, or the keys
share a large offset, their gradients are far less accurate than eager's. The varied calls stop short of that.

They also stop short of three limits that the second corpus's correct Triton kernels share with real ones. A
GPU's exp loses a few bits far from zero, which gives lstm_cell an excess of 25 with all inputs near -20. Its
atomic adds flush subnormal numbers. And alibi_attention's "flash" sums values before it divides, so it
overflows where their sum does.
"""

import argparse
import sys
from collections import Counter
from dataclasses import replace

import fused
import torch
from fused import calls

EXCESS = 8


def witness(problem, variant):
    given = variant.witness
    sizes = {name: given.get(name, size) for name, size in problem.usual.items()}
    args = {name: given.get(name, values[0]) for name, values in problem.args.items()}
    dtype = variant.dtype if variant.dtype in problem.dtypes else problem.dtypes[0]
    call = calls.draw(problem, dtype, sizes, args, changes=given)
    assert given.keys() <= {*sizes, *args, *problem.inputs}, variant
    assert all(sizes[name] in allowed for name, allowed in problem.sizes.items()), variant
    assert all(args[name] in allowed for name, allowed in problem.args.items()), variant
    for name, tensor in call.inputs.items():
        declared = problem.input(name)
        assert max(tensor.shape) <= 10_000 and (declared.below or tensor.double().abs().max() <= 1200), (
            variant
        )
        if isinstance(declared.values, tuple):
            assert torch.equal(tensor, tensor.clamp(*declared.values)), variant
    inputs = {name: calls.transposed(x) if name == variant.misread else x for name, x in call.inputs.items()}
    return replace(call, inputs=inputs, strided_upstream=variant.misread == "grad")


def at_least(problem, least):
    return {name: next(n for n in problem.sizes.get(name, [least]) if n >= least) for name in problem.usual}


def varied_calls(problem):
    small = at_least(problem, 3)
    shapes = [problem.usual, calls.odd_sizes(problem)]
    trials = [(shapes[0], 0, 1), (shapes[1], 0, 0.01), (shapes[1], 0, 3), (shapes[1], 1, 1), (small, 0, 1)]
    arguments = calls.argument_sets(problem)
    for number, dtype in enumerate(problem.dtypes):
        for seed, (sizes, mean, spread) in enumerate(trials, number * len(trials)):

            def values(shape, mean=mean, spread=spread):
                return mean + spread * torch.randn(shape)

            yield calls.draw(problem, dtype, sizes, arguments[seed % len(arguments)], seed, values)


def excess(got, exact, peers, spared=0.0):
    """The largest over the float tensors. The share `spared` of the elements, the worst, does not count."""
    worst = 0.0
    for mine, true, *others in zip(got, exact, *peers, strict=True):
        assert (mine.shape, mine.dtype) == (others[0].shape, others[0].dtype)
        if mine.is_floating_point():
            limits = torch.finfo(mine.dtype)
            rounding = limits.eps / 2 * max(true.abs().max().item(), limits.tiny)
            errors = (mine.double() - true).abs().nan_to_num(torch.inf, torch.inf).flatten()
            error = errors.kthvalue(len(errors) - int(spared * len(errors))).values.item()
            worst = max(worst, error / max(rounding, *(calls.error(other, true) for other in others)))
    return worst


def algebra_holds(kernel, call, exact, upstreams):
    if kernel.problem.triton:
        return True
    got = calls.kernel_answer(kernel, calls.in_float64(call), upstreams)
    # Indices may differ among ties, and a quantiser's codes at a midpoint.
    floats = [(mine, true) for mine, true in zip(got, exact, strict=True) if true.is_floating_point()]
    misses = [~((mine - true).abs() <= 1e-7 * true.abs().max() + 1e-11) for mine, true in floats]
    return all(one.double().mean() <= (0.02 if kernel.problem.jumps else 0) for one in misses)


def check(problem):
    """Each kernel, its excess, and whether its label holds."""
    kernels = problem.kernels()
    sound = [one for one in kernels if not one.faulty]
    worst, holds = {one.name: 0.0 for one in sound}, {one.name: True for one in sound}
    trials = [(witness(problem, one.variant), one) for one in kernels if one.faulty]
    for call, faulty in [*trials, *((call, None) for call in varied_calls(problem))]:
        eager, upstreams = calls.answer(problem.formula, call)
        exact = calls.exact_answer(call, upstreams)
        for one in sound:
            holds[one.name] &= algebra_holds(one, call, exact, upstreams)
        if faulty:
            peers = [eager, calls.kernel_answer(sound[0], call, upstreams)]
            found = excess(calls.kernel_answer(faulty, call, upstreams), exact, peers)
            yield faulty, found, found >= EXCESS and all(one.isfinite().all() for one in eager + peers[1])
            continue
        for one in sound:
            found = excess(calls.kernel_answer(one, call, upstreams), exact, [eager], 0.02 * problem.jumps)
            worst[one.name] = max(worst[one.name], found)
    # With sizes of 1 an exact gradient may cancel to zero, which leaves no scale for an excess.
    call = calls.draw(problem, problem.dtypes[0], at_least(problem, 1), calls.argument_sets(problem)[0])
    upstreams = calls.answer(problem.formula, call)[1]
    for one in sound:
        holds[one.name] &= algebra_holds(one, call, calls.exact_answer(call, upstreams), upstreams)
        yield one, worst[one.name], holds[one.name] and worst[one.name] < EXCESS


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--corpus", choices=fused.CORPORA, help="by default, all")
    parser.add_argument("-k", action="append", default=[], help="only formulas whose names contain this")
    parser.add_argument("--verbose", action="store_true", help="print every kernel's excess")
    options = parser.parse_args()
    torch.set_num_threads(1)
    kinds, formulas, wrong = Counter(), 0, 0
    for problem in fused.load(fused.CORPORA.get(options.corpus, fused.FAMILIES)):
        if options.k and not any(text in problem.name for text in options.k):
            continue
        formulas += 1
        for kernel, found, holds in check(problem):
            kinds[kernel.variant.kind] += 1
            wrong += not holds
            if options.verbose or not holds:
                print(f"{'ok' if holds else 'WRONG':<6}{found:>10.3g}  {kernel.name}")
    sound = kinds.pop("", 0)
    print(f"{formulas} formulas, {sound} correct and {kinds.total()} faulty kernels, {wrong} wrong labels")
    print(", ".join(f"{kind} {count}" for kind, count in kinds.most_common()))
    return bool(wrong)


if __name__ == "__main__":
    sys.exit(main())
