"""Rotary position embedding. A tile holds many heads, which share its entries of the tables."""

import torch
import triton
import triton.language as tl

from opconform.kernels.arguments import check_float, check_tensors
from opconform.kernels.machine import Launch, machine_for
from opconform.kernels.numerics import convert, widen
from opconform.kernels.results import Backward, produce
from opconform.kernels.space import index_dtype, reach, strides_of

_MOST_PAIRS = 64  # in a tile


@triton.jit
def _at(tensor: tl.tuple, place: tl.tuple, column: tl.tensor) -> tl.tensor:
    """A tensor comes as (address, strides), with the axes [batch, heads, length, width]."""
    strides = tensor[1]
    return (
        tensor[0]
        + place[0] * strides[0]
        + place[1] * strides[1]
        + place[2] * strides[2]
        + column * strides[3]
    )


@triton.jit
def rope_kernel(
    x: tl.tuple,
    cos: tl.tuple,
    sin: tl.tuple,
    result: tl.tuple,
    heads: tl.tensor,
    length: tl.tensor,
    pairs: tl.tensor,
    direction: tl.tensor,
    INTERLEAVED: tl.constexpr,
    HEADS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(INDEX)
    across, down, deep = tl.cdiv(pairs, COLUMNS), tl.cdiv(tl.cast(length, INDEX), ROWS), tl.cdiv(heads, HEADS)
    start = program % across * COLUMNS
    head = program // across % deep * HEADS + tl.arange(0, HEADS)[:, None, None]
    position = program // across // deep % down * ROWS + tl.arange(0, ROWS)[None, :, None]
    batch, pair = program // across // deep // down, start + tl.arange(0, COLUMNS)[None, None, :]
    place, in_table = (batch, head, position), (position < length) & (pair < pairs)
    cosine = widen(tl.load(_at(cos, (batch, 0, position), pair), in_table, other=0))
    sine = widen(tl.load(_at(sin, (batch, 0, position), pair), in_table, other=0)) * direction
    DTYPE: tl.constexpr = result[0].dtype.element_ty
    if INTERLEAVED:  # neighbours are loaded together, so that the loads are wide
        column = 2 * start + tl.arange(0, 2 * COLUMNS)[None, None, :]
        inside = (head < heads) & (position < length) & (column < 2 * pairs)
        both = widen(tl.load(_at(x, place, column), inside, other=0))
        first, second = tl.split(tl.reshape(both, (HEADS, ROWS, COLUMNS, 2)))
    else:
        inside = (head < heads) & in_table
        first = widen(tl.load(_at(x, place, pair), inside, other=0))
        second = widen(tl.load(_at(x, place, pair + pairs), inside, other=0))
    first, second = (
        convert(first * cosine - second * sine, DTYPE),
        convert(second * cosine + first * sine, DTYPE),
    )
    if INTERLEAVED:
        tl.store(_at(result, place, column), tl.reshape(tl.join(first, second), both.shape), inside)
    else:
        tl.store(_at(result, place, pair), first, inside)
        tl.store(_at(result, place, pair + pairs), second, inside)


def _turn(
    x: torch.Tensor, tables: list[torch.Tensor], result: torch.Tensor, interleaved: bool, direction: int
) -> None:
    (batch, heads, length, width), machine = x.shape, machine_for(x.device)
    pairs, room = width // 2, machine.tile // 2
    if machine.narrow:  # one tile for all shapes
        columns, deep = machine.narrow * 2, 2
    else:
        columns = min(triton.next_power_of_2(max(pairs, 1)), _MOST_PAIRS, room)
        deep = min(triton.next_power_of_2(max(heads, 1)), room // columns)
    rows = room // columns // deep
    tensors = {"x": x, "cos": tables[0], "sin": tables[1], "result": result}
    strides = {name: strides_of(tensor, x.shape) for name, tensor in tensors.items()}
    arguments = {
        **{name: (tensor, strides[name]) for name, tensor in tensors.items()},
        "heads": heads,
        "length": length,
        "pairs": pairs,
        "direction": direction,
        "INTERLEAVED": interleaved,
        "HEADS": deep,
        "ROWS": rows,
        "COLUMNS": columns,
        "INDEX": index_dtype(max([reach(x.shape, own) for own in strides.values()])),
    }
    programs = batch * triton.cdiv(heads, deep) * triton.cdiv(length, rows) * triton.cdiv(pairs, columns)
    Launch(rope_kernel, programs, 8, arguments).run(x.device)


def _table(name: str, table: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    """With an axis for the heads."""
    batch, _, length, width = x.shape
    if table.dtype not in (x.dtype, torch.float32):
        raise TypeError(f"{name} must be {x.dtype} or torch.float32, not {table.dtype}")
    if table.shape not in [(*lead, length, width // 2) for lead in ((), (1,), (batch,))]:
        raise ValueError(
            f"{name} must be {[batch, length, width // 2]}, or shared by the batch, not {list(table.shape)}"
        )
    if table.requires_grad and torch.is_grad_enabled():
        raise ValueError(f"{name} gets no gradient: detach it")
    return table.unsqueeze(-3)


def rope(
    x: torch.Tensor,
    cos: torch.Tensor,
    sin: torch.Tensor,
    *,
    interleaved: bool = False,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """Turn each pair of features of x, which is [batch, heads, length, 2 * pairs].

    `cos` and `sin` are [batch, length, pairs], where the batch may be 1 or absent.
    """
    check_tensors(x=x, cos=cos, sin=sin)
    check_float(x.dtype, "rope")
    if x.ndim != 4 or x.shape[3] % 2:
        raise ValueError(f"x must be [batch, heads, length, width] with an even width, not {list(x.shape)}")
    tables = [_table("cos", cos, x), _table("sin", sin, x)]

    def gradients(upstream: torch.Tensor, *saved: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        gradient = torch.empty_like(upstream)
        _turn(upstream, list(saved), gradient, bool(interleaved), -1)
        return gradient, None, None

    def fill(result: torch.Tensor) -> None:
        _turn(x, tables, result, bool(interleaved), 1)

    return produce(fill, [x, cos, sin], x.dtype, out, Backward(gradients, tables))
