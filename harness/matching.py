"""`opconform.assert_matches`: one line in place of `torch.testing.assert_close`."""

import functools
import inspect
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from opconform.adapters.user.binding import is_required, mapped, named_parameters
from opconform.adapters.user.implements import DECLARED, Implementation, implements
from opconform.adapters.user.options import DeclarationError, Example
from opconform.adapters.user.reach import named_by
from opconform.api import Report, check
from opconform.errors import UsageError
from opconform.reference.model.layouts import ROW_MAJOR
from opconform.reports.findings import Summary
from opconform.reports.overview import caveats, extent
from opconform.reports.results import FAILING, Result
from opconform.reports.text import facts, hang, plural

_OF_CHECK = ("depth", "seed", "device", "timeout", "known", "isolate")
_OF_IMPLEMENTS = inspect.signature(implements).parameters.keys() - {"op", "example", "arrays"}
_MOST_FINDINGS = 4
_SHRINKING = 5  # seconds


def assert_matches(
    kernel: Callable[..., Any], formula: Callable[..., Any], /, *example: Any, **keywords: Any
) -> None:
    """Assert that `kernel` computes what the PyTorch function or module `formula` does.

    Both are called as `f(*example, **keywords)`. The example is judged first, and then probes of other sizes
    and values. The keywords of `implements`, such as `grad` and `dtypes`, and `depth`, `seed`, `device`,
    `timeout`, `known` and `isolate` of `check`, are options and are not passed on.
    Raises AssertionError, or UsageError if the formula or an option cannot be used.
    """
    __tracebackhide__ = True
    if not (callable(kernel) and callable(formula)):
        raise UsageError(
            "assert_matches takes the kernel and the formula themselves, and then their arguments"
        )
    ours = keywords.keys() - _owed(formula, len(example), keywords)
    running = {name: keywords.pop(name) for name in _OF_CHECK if name in ours}
    options = {name: keywords.pop(name) for name in _OF_IMPLEMENTS if name in ours}
    if example or keywords or "inputs" not in options:
        options["example"] = Example(example, keywords)
    with _declared(kernel, formula, options) as declared:
        report = check(declared.function, shrink=_SHRINKING, **running)
    unjudged = _unjudged_example(report) if declared.binding.example else ""
    if not report.ok or (unjudged and not _was_unlucky(report)):
        raise AssertionError(_account(declared, report, unjudged))
    if unjudged or any(result.not_run for result in report.results):
        warnings.warn(unjudged or str(report), stacklevel=2)
    if options.get("grad") is True and (held := _trainable_constants(formula, example, keywords)):
        warnings.warn(
            f"No gradient was judged for {plural(held, 'tensor')} that the formula holds but does not take. "
            "Pass each as an argument, or the module itself as the formula; or name the inputs in `grad`.",
            stacklevel=2,
        )


def _owed(formula: Any, given: int, keywords: Mapping[str, Any]) -> set[str]:
    """The parameters that the formula would lack if keywords of their names were taken for options."""
    described = [keywords.get(option) for option in ("inputs", "args", "fixed")]
    if not given and described[0] is not None and not hasattr(described[0], "shape"):
        return set()  # there is no example
    required = {one.name for one in named_parameters(formula)[given:] if is_required(one)}
    return required.difference(*[one for one in described if isinstance(one, Mapping)])


def _trainable_constants(formula: Any, *arguments: Any) -> int:
    """How many tensors require a gradient, and are neither inputs nor parameters of the formula itself."""
    import torch

    from opconform.adapters.user.modules import module_of

    given: list[Any] = []
    mapped(arguments, given.append)
    objects = [one for one in given if not torch.is_tensor(one)]
    reached = named_by([objects, formula if module_of(formula) is None else None])
    leaves = [one for one in reached if torch.is_tensor(one) and one.requires_grad and one.is_leaf]
    return len({*map(id, leaves)} - {*map(id, given)})


@contextmanager
def _declared(kernel: Any, formula: Any, options: dict[str, Any]) -> Iterator[Implementation]:
    """For this assertion alone. A stand-in is declared, since the kernel may have declarations of its own."""
    __tracebackhide__ = True
    try:
        implements(formula, **options)(kernel)
        declared = DECLARED.pop()
        binding = declared.binding
    except DeclarationError as error:
        raise UsageError(str(error)) from None
    stand_in: Any = functools.partial(kernel)
    stand_in.__name__ = _name(kernel)
    DECLARED.append(declared := replace(declared, function=stand_in, bind=lambda: binding))
    try:
        yield declared
    finally:
        DECLARED[:] = [one for one in DECLARED if one is not declared]


def _name(kernel: Any) -> str:
    owner = getattr(kernel, "__self__", None)
    name = getattr(owner if isinstance(owner, type) else kernel, "__name__", type(kernel).__name__)
    return name if name.isidentifier() and name != "partial" else "kernel"


def _is_example(result: Result) -> bool:
    return result.case == f"{result.op}/example"


def _was_unlucky(report: Report) -> bool:
    """A random example can cancel to nearly nothing. A formula that loses its answer does so often."""
    weak = [result.weak for result in report.results if result.verdict == "pass" and not result.trivial]
    return next(filter(_is_example, report.results)).weak and 3 * sum(weak) < len(weak)


def _unjudged_example(report: Report) -> str:
    result = next(filter(_is_example, report.results))
    if result.verdict in (*FAILING, "known") or (result.verdict == "pass" and not result.weak):
        return ""
    if result.verdict == "pass":
        return (
            f"The example, {result.call}, proves too little: {result.reason}. "
            "Give it ordinary values, or keep the formula's steps in float32 with `.float()`."
        )
    return f"The example, {result.call}, was not judged: {result.reason}"


def _account(declared: Implementation, report: Report, unjudged: str) -> str:
    summary, header, scope = Summary(report.results), report.header, declared.scope
    formula = "its formula" if declared.op in (declared.name, "formula") else declared.op
    if failures := report.failures:
        own = "the example among them" if any(map(_is_example, failures)) else "though not the example"
        count = f"{len(failures):,} of {plural(summary.judged, 'call')}"
        first = f"{declared.name} does not match {formula} on {count}, {own}."
    else:
        first = f"{declared.name} could not be judged against {formula}."
    parts = ["\n".join([first, *filter(None, [unjudged]), *caveats(summary, header)])]
    findings = summary.findings("new")
    for finding in findings[:_MOST_FINDINGS]:
        told = [fact for fact in facts(finding.smallest, header) if fact[0] not in ("case", "rerun")]
        told += [("next", _advice(finding.smallest))]
        lines = [f"  {label:<9}{hang(label, text, 11)}" for label, text in told]
        parts.append("\n".join([f"{finding.title(header)} ({extent(summary, finding)})", *lines]))
    if others := findings[_MOST_FINDINGS:]:
        parts.append("Also: " + "; ".join(finding.title(header) for finding in others))
    if failures and declared.binding.held and not any(map(_is_example, failures)):
        parts.append("Probes redraw the module's parameters. A kernel that keeps a copy of them misses that.")
    signature = scope.declaration.signature
    only = {name: str(*sizes) for name, sizes in signature.sizes.items() if len(sizes) == 1}
    given = [one for one in signature.inputs if one.name not in declared.binding.held]
    dims = {one.name: " ".join([only.get(word, word) for word in one.dims.split()]) for one in given}
    parts.append(
        f"The calls had inputs={dims}. If the kernel takes fewer, pass `inputs`, `sizes` or `supports`.\n"
        "For a saved case and a script that shows the fault, declare the kernel with `opconform.implements` "
        "and run `opconform fuzz -b FILE.py`."
    )
    return "\n\n".join(parts)


def _advice(result: Result) -> str:
    """How to declare the behaviour, in case it is meant."""
    failure = result.failure
    assert failure
    if failure.kind == "adapter-error":
        return "If that line is in `supports`, mend it. The dimensions in `call.sizes` are named below."
    if result.edge:
        return f"Mend the kernel, or pass edges=False if it need not take {result.edge}."
    if failure.kind == "input-changed":
        return 'If it is meant to write there, pass overwrites=["x"] for an input, or ["grad"].'
    if failure.output.startswith("new_"):
        return "Update that input as the formula does. If the formula need not change it, let it use a clone."
    if failure.kind == "shape" and not failure.output.startswith("grad."):
        return "Return what the formula does. If the result is left in an input, name that in `overwrites`."
    if failure.kind == "dtype" and failure.output.startswith("grad."):
        return "Give each gradient its input's dtype."
    if failure.kind == "dtype":
        return "Return the formula's dtype, or give the kernel's in `returns`: one, or one for each output."
    if result.layout and result.layout not in ROW_MAJOR:
        return 'Mend the kernel, or pass layouts=["contiguous"] if it takes no other strides.'
    if failure.output.startswith("grad.") and "frozen=" in result.call:
        return "The inputs in `frozen` required no gradient. The others must still get theirs."
    if failure.output.startswith("grad."):
        return 'Mend the backward pass. If some input gets no gradient, name the others, as in grad=["x"].'
    if failure.kind == "unexpected-error":
        return "Mend the kernel, or leave such calls out with `sizes` or `supports`."
    return "Mend the kernel. If the formula is the one that is off, mend that: it is the specification."
