"""Compiles a recorded launch for a GPU that is not here, and reads what the compiler made of it."""

import re
import subprocess
import tempfile
from dataclasses import dataclass

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import create_function_from_signature

from opconform.kernels.machine import Launch

TARGETS = {"sm_90": GPUTarget("cuda", 90, 32), "gfx942": GPUTarget("hip", "gfx942", 64)}
SHARED_BYTES = {"sm_90": 227 * 1024, "gfx942": 64 * 1024}  # the most that one program can have

_PTX_LOAD = re.compile(r"ld\.global[\w.:]*?(?:\.v(\d))?\.[bfus](\d+)\s")
_AMD_LOAD = re.compile(r"(?:global|buffer)_load_(dwordx\d|dword|\w+)\s")


@dataclass(frozen=True)
class Compiled:
    registers: int  # of a thread
    spilled_bytes: int
    shared_bytes: int
    widest_load: int  # in bits
    assembly: str


def tensors_of(arguments: dict) -> dict[str, torch.Tensor]:
    """The tensors among a launch's arguments, under names such as "inputs[0][0]"."""
    found = {}
    for name, value in arguments.items():
        if isinstance(value, torch.Tensor):
            found[name] = value
        elif isinstance(value, tuple):
            found |= tensors_of({f"{name}[{at}]": part for at, part in enumerate(value)})
    return found


def compile_launch(launch: Launch, target: str) -> Compiled:
    """Arguments are specialised by Triton's own rules, exactly as they would be in a launch."""
    kernel, backend = launch.kernel, triton.compiler.make_backend(TARGETS[target])
    bind = create_function_from_signature(kernel.signature, kernel.params, backend)
    named = {**launch.arguments, **launch.options(nvidia=target == "sm_90")}
    options, signature, constants, attributes = kernel._pack_args(backend, named, *bind(**named))
    source = triton.compiler.ASTSource(kernel, signature, constants, attributes)
    binary = triton.compile(source, target=TARGETS[target], options=options.__dict__)
    return _read_nvidia(binary) if target == "sm_90" else _read_amd(binary)


def _number(pattern: str, text: str) -> int:
    return int(re.findall(pattern, text)[0])


def _read_nvidia(binary) -> Compiled:
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(binary.asm["cubin"])
        file.flush()
        usage = subprocess.check_output(
            [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
        )
    ptx = binary.asm["ptx"]
    widths = [int(lanes or 1) * int(bits) for lanes, bits in _PTX_LOAD.findall(ptx)]
    widths += [8 * int(size, 0) for size in re.findall(r"cp\.async\.c[ag]\.[^;]*?\], (\w+),", ptx)]
    registers, spilled = _number(r"REG:(\d+)", usage), _number(r"STACK:(\d+)", usage)
    # The stack also holds the table with which sin and cos reduce a huge argument.
    declared = sum(-(-int(size) // 16) * 16 for size in re.findall(r"__local_depot\d+\[(\d+)\]", ptx))
    return Compiled(
        registers, max(spilled - declared, 0), binary.metadata.shared, max(widths, default=0), ptx
    )


def _read_amd(binary) -> Compiled:
    text = binary.asm["amdgcn"]
    widths = [32 * int(kind[6:] or 1) if kind.startswith("dword") else 16 for kind in _AMD_LOAD.findall(text)]
    registers = _number(r"\.vgpr_count:\s+(\d+)", text)
    spilled = _number(r"\.private_segment_fixed_size:\s+(\d+)", text)
    return Compiled(registers, spilled, binary.metadata.shared, max(widths, default=0), text)
