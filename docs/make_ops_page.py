"""Print docs/ops.md from the ops' declarations: `python docs/make_ops_page.py > docs/ops.md`."""

from collections.abc import Iterable, Sequence

from opconform.reference import OPS, SWITCHES
from opconform.reference.model.dialects import Switch
from opconform.reference.model.dtypes import DTYPES, FLOATS, REALS
from opconform.reference.op import Op

PAGE = """\
<!-- Made from the declarations in reference/: python docs/make_ops_page.py > docs/ops.md -->
# Ops

These are the {count} ops, with the names that [case files](cases.md) and `implements` use. An input in
brackets is optional. What each op accepts as an answer is in [tolerances.md](tolerances.md) and
[tolerances-nonlinear.md](tolerances-nonlinear.md).

{ops}

`reals` are the floats and the integers, and `all` adds `bool`. Whether an op refuses another dtype can
depend on the dialect.

## Dimensions

Take `layer_norm`, whose `x` is `[*rows length]` and whose `weight` is `[length]`. So `x` may have any number
of axes before its last, and `weight` must be as long as that last one. The op works along `length`: it
combines elements that differ only there.

| Written | Means |
|---|---|
| `k` | One axis, of the same size wherever the name appears |
| `*rows`, `...` | Any number of axes |
| `*#batch` | The same, and they broadcast |
| `m?` | An axis that a tensor of too low a rank lacks |
| `places@axis` | The axis, or with `*` the axes, that the argument `axis` names |

{dimensions}

`keepdims` keeps each reduced axis, with size 1. `count` is the length of the list `xs`, and `entries` counts
what a sparse tensor stores. An output with no shape here has one that depends on the values.

## Arguments

{arguments}

## Dialects

Libraries differ on purpose, and each difference is a named switch. An adapter declares its answers with
their source, and is judged by them. The first answer is PyTorch's, and the default.

{switches}
"""
GROUPS = {DTYPES: "all", REALS: "reals", FLOATS: "floats"}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def op_row(op: Op) -> tuple[str, ...]:
    outputs = f" Its outputs are {', '.join(f'`{name}`' for name in op.outputs)}." if op.outputs[1:] else ""
    dtypes = GROUPS.get(op.signature.dtypes, ", ".join(op.signature.dtypes))
    meaning = op.summary.replace("*", r"\*") + outputs
    return f"`{op.name}{op.signature}`", meaning, dtypes, "yes" if op.gradient else "no"


def dimension_rows() -> Iterable[tuple[str, ...]]:
    """Ops with the same dimensions share a row."""
    users: dict[tuple[str, ...], list[str]] = {}
    for name, op in sorted(OPS.items()):
        inputs = [
            f"`{one.name}: [{one.dims}]`" + (f", below `{one.below}`" if one.below else "")
            for one in op.inputs
        ]
        outputs = [
            f"`{one.name}`" if one.dims is None else f"`{one.name}: [{one.dims}]`"
            for one in op.signature.outputs
        ]
        along = ", ".join(f"`{one}`" for one in op.signature.along)
        users.setdefault(("<br>".join(inputs), "<br>".join(outputs), along), []).append(name)
    return [(", ".join(ops), *cells) for cells, ops in users.items()]


def argument_rows() -> Iterable[tuple[str, ...]]:
    users: dict[tuple[str, str], list[str]] = {}
    for name, op in sorted(OPS.items()):
        for arg in op.args:
            users.setdefault((arg.name, arg.meaning), []).append(name)
    return [(f"`{name}`", meaning, ", ".join(ops)) for (name, meaning), ops in sorted(users.items())]


def switch_row(switch: Switch) -> tuple[str, ...]:
    answers = "<br>".join(f"`{answer}`: {result}" for answer, result in switch.answers.items())
    return f"`{switch.name}`", switch.question, f"`{switch.example}`", answers


if __name__ == "__main__":
    page = PAGE.format(
        count=len(OPS),
        ops=table(("Op", "Meaning", "Dtypes", "Gradient"), [op_row(OPS[name]) for name in sorted(OPS)]),
        dimensions=table(("Ops", "Inputs", "Outputs", "Works along"), dimension_rows()),
        arguments=table(("Argument", "Meaning", "Ops"), argument_rows()),
        switches=table(
            ("Switch", "Question", "Example", "Answers"),
            [switch_row(SWITCHES[name]) for name in sorted(SWITCHES)],
        ),
    )
    print(page, end="")
