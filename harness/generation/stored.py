"""Tensors in files: .npy, .npz, .safetensors and .pt. No file is unpickled beyond plain tensors."""

import json
import math
import pickle
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from opconform.adapters.names import unknown
from opconform.reference.model.dtypes import ALL_DTYPES, NUMPY, Array

# For each tensor of a file, by its key, a function that reads it.
_Contents = Mapping[str, Callable[[], Array]]

_SAFETENSORS_DTYPES = {
    **{f"{name[0].upper()}{8 * NUMPY[name].itemsize}": name for name in ALL_DTYPES if "_" not in name},
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
}
_LONGEST_HEADER = 100_000_000  # bytes, as the safetensors format has it
# What the readers raise on a file that is cut off, or of another kind.
_DAMAGE = (
    *(OSError, ValueError, OverflowError, SyntaxError, TokenError, KeyError, TypeError, AttributeError),
    *(EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, pickle.UnpicklingError),
)


class Unreadable(Exception):
    """The file does not give the tensor. The message says why."""


def read_tensor(path: Path, key: str | None, usual: str = "", limit: float = math.inf) -> tuple[str, Array]:
    """A tensor and its key, which by default is the file's only one, or else `usual`.

    The tensor is mapped and not yet read, where the format allows. Otherwise it may have `limit` bytes.
    """
    readers = {".npz": _npz, ".safetensors": _safetensors, ".pt": _torch, ".pth": _torch}
    suffix = path.suffix.lower() if path.suffix.lower() in readers else ".npy"
    try:
        contents = readers.get(suffix, _npy)(path, limit)
        key = _chosen(path, contents, key, usual)
        array = contents[key]()
    except _DAMAGE as error:
        reason = str(error).strip().partition("\n")[0]
        raise Unreadable(f"{path} is not a {suffix} file of numbers: {reason}") from None
    if array.dtype.name not in ALL_DTYPES:
        hint = "save bfloat16 and float8 as .safetensors, or as float32 and add `dtype`"
        raise Unreadable(f"{path} holds {array.dtype.name}; {hint}")
    return key, array


def _chosen(path: Path, contents: _Contents, key: str | None, usual: str) -> str:
    if not contents:
        raise Unreadable(f"{path} holds no tensor")
    if key is None and (len(contents) == 1 or usual in contents):
        return usual if usual in contents else next(iter(contents))
    if key is None:
        some = ", ".join([*contents][:8]) + ", …" * (len(contents) > 8)
        raise Unreadable(f"{path} holds several tensors, so add `key` with one of {some}")
    if "" in contents:
        raise Unreadable(f"{path} holds one tensor, which has no key")
    if key not in contents:
        raise Unreadable(f"{path}: {unknown('key', key, contents)}")
    return key


def _npy(path: Path, limit: float) -> _Contents:
    return {"": partial(np.lib.format.open_memmap, path, mode="r")}


def _npz(path: Path, limit: float) -> _Contents:
    def read(member: zipfile.ZipInfo) -> Array:
        if member.file_size > limit:
            raise Unreadable(f"{member.filename} in {path} is larger than the limit of {limit / 2**30:g} GiB")
        with zipfile.ZipFile(path) as archive, archive.open(member) as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    with zipfile.ZipFile(path) as archive:
        return {one.filename.removesuffix(".npy"): partial(read, one) for one in archive.infolist()}


def _safetensors(path: Path, limit: float) -> _Contents:
    """The format is a length, that much JSON, and the data. Mapping it needs no library."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if length > min(_LONGEST_HEADER, path.stat().st_size):
            raise ValueError("it has no header")
        header = json.loads(file.read(length))

    def read(entry: Mapping[str, Any]) -> Array:
        if entry["dtype"] not in _SAFETENSORS_DTYPES:
            raise Unreadable(f"{path} holds {entry['dtype']}, which is none of opconform's dtypes")
        start, stop = entry["data_offsets"]
        data = np.memmap(path, np.uint8, "r")[8 + length :][start:stop]
        return data.view(NUMPY[_SAFETENSORS_DTYPES[entry["dtype"]]]).reshape(entry["shape"])

    return {key: partial(read, entry) for key, entry in header.items() if key != "__metadata__"}


def _torch(path: Path, limit: float) -> _Contents:
    try:
        import torch

        from opconform.adapters.torch_tensors import to_numpy
    except ModuleNotFoundError:
        raise Unreadable(f"reading {path} needs torch, which is not installed") from None

    def tensors(node: Any, key: str) -> Iterator[tuple[str, Callable[[], Array]]]:
        if isinstance(node, torch.Tensor):
            yield key, partial(to_numpy, node)
        elif isinstance(node, Mapping | list | tuple):
            for name, inner in node.items() if isinstance(node, Mapping) else enumerate(node):
                yield from tensors(inner, f"{key}.{name}" if key else str(name))

    try:
        saved = torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError:  # its message advises the unsafe way
        raise Unreadable(f"{path} holds more than tensors and plain data; save a state_dict()") from None
    return dict(tensors(saved, ""))
