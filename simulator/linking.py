"""Runs Triton's front end once for each helper function, and not once for each kernel that calls it.

The front end takes a millisecond or two a function, and most of a kernel's functions are the same in its
next specialisation. So each helper is generated into a module of its own, whose text is kept. A kernel's
module only declares them, and is then parsed again with their definitions, for the usual passes.
"""

import itertools
import re
import tempfile
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from triton._C.libtriton import ir, passes
from triton.compiler import code_generator
from triton.compiler.code_generator import CodeGenerator
from triton.language import core
from triton.runtime.jit import JITFunction

from opconform.simulator import descriptors, frontend
from opconform.simulator.patching import replaced, shared

_ALIAS = re.compile(r"#loc(?=\d*[ ,)\]])")
_DEFINITION = re.compile(r'^  tt\.func \w+ @("[^"]*"|[^(]*).*\{\n(?:   .*\n|  \^.*\n)*  \}.*', re.MULTILINE)
# What only slows the parser and the inliner: where a parameter is, and the block that follows each return.
_PARAMETER_LOCATION = re.compile(r' loc\("[^"]*":\d+:\d+\)(?=[,)])')
_DEAD_END = re.compile(r"  \^bb\d+:  // no predecessors\n(?:    \S+ = ub.poison .*\n)*    tt.return.*\n")
_POPULAR = 5  # the calls from kernels after which a helper is worth flattening
_numbers = itertools.count()


@dataclass(frozen=True)
class _Text:
    """A module's text in two parts, with names for its locations that no other module has."""

    locations: str
    functions: dict[str, str]  # those that it defines, by name

    @staticmethod
    def of(module: Any) -> "_Text":
        alias = f"#at{next(_numbers)}_"
        text = _ALIAS.sub(alias, _DEAD_END.sub("", _PARAMETER_LOCATION.sub("", str(module))))
        functions = {found[1].strip('"'): found[0] for found in _DEFINITION.finditer(text)}
        return _Text("\n".join(line for line in text.split("\n") if line.startswith("#")), functions)

    def with_visibility(self, visibility: str) -> "_Text":
        functions = {
            name: re.sub("private|public", visibility, text, count=1) for name, text in self.functions.items()
        }
        return _Text(self.locations, functions)


@dataclass
class _Helper:
    name: str
    type: Any  # of the function, in the IR
    result: Any  # its type in the language
    texts: dict[str, _Text]  # its own, and those of all that it calls
    uses: int = 0


@dataclass
class _Unit:
    """The kernel that is being generated."""

    known: dict[Hashable, _Helper]
    needed: dict[str, _Text] = field(default_factory=dict)


_unit: ContextVar[_Unit | None] = ContextVar("unit", default=None)


def _identity(value: Any) -> Hashable:
    """All that the front end can know of an argument. A `TypeError` says that this cannot be told."""
    if type(value) is core.tensor:
        return value.type.name
    if type(value) is core.constexpr:
        return _identity(value.value)
    if type(value) is core.tuple:
        return tuple(value.type.fields or ()), *map(_identity, value.values)
    if type(value) in (int, float, bool, str, type(None)) or isinstance(value, core.dtype):
        return (
            type(value).__name__,
            repr(value),
            str(value),
        )  # 1, 1.0 and True are equal, and so are 0.0 and -0.0
    if hasattr(value, "cache_key"):
        return value
    raise TypeError(value)


def _call(stock: Any, caller: Any, function: Any, args: Any, kwargs: Any, *more: Any, **rest: Any) -> Any:
    unit = _unit.get()
    try:
        key = function, *map(_identity, args), *[(name, _identity(one)) for name, one in kwargs.items()]
    except TypeError:
        unit = None
    if unit is None or any(more) or any(rest.values()):
        return stock(caller, function, args, kwargs, *more, **rest)
    module, results = caller.module, caller.function_ret_types
    if helper := unit.known.get(key):
        _declare(caller, helper, bool(function.noinline))
        value = stock(caller, function, args, kwargs)
    else:
        outer, unit.needed = unit.needed, {}
        own = ir.builder(
            caller.context
        ).create_module()  # the caller's builder would put it inside the caller
        caller.module, caller.function_ret_types = own, (own_results := dict[str, Any]())
        try:
            value = stock(caller, function, args, kwargs)
        finally:
            caller.module, caller.function_ret_types, inner, unit.needed = module, results, unit.needed, outer
        name, result = own_results.popitem()  # the last to be finished is the outermost
        kind = _function_type(caller.builder, own.get_function(name), result)
        helper = _Helper(name, kind, result, inner | {name: _Text.of(own)})
        unit.known[key] = helper
        _declare(caller, helper, bool(function.noinline))
    helper.uses += caller.is_kernel
    if caller.is_kernel and helper.uses == _POPULAR:
        helper.texts = _flattened(helper, caller.context)
    unit.needed |= helper.texts
    return value


def _function_type(builder: Any, function: Any, result: Any) -> Any:
    """The builder does not take the one that `function.type` gives."""
    results: list[Any] = []
    if result is not None and result is not core.void:
        result._flatten_ir_types(builder, results)
    parameters = [function.args(at).get_type() for at in range(function.get_num_args())]
    return builder.get_function_ty(parameters, results)


def _declare(caller: Any, helper: _Helper, noinline: bool) -> None:
    module = caller.module
    if not module.has_function(helper.name):
        builder = ir.builder(caller.context)
        module.push_back(
            builder.get_or_insert_function(module, helper.name, helper.type, "private", noinline)
        )
        caller.function_ret_types[helper.name] = helper.result


class _Generator(frontend.LineGenerator):
    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Another thread may be compiling for a real GPU."""
        return CodeGenerator(*args, **kwargs) if _unit.get() is None else super().__new__(cls)

    def call_JitFunction(self, *args: Any, **kwargs: Any) -> Any:
        return _call(CodeGenerator.call_JitFunction, self, *args, **kwargs)


@shared
@contextmanager
def _hooked() -> Iterator[None]:
    with (
        replaced(code_generator, "CodeGenerator", _Generator),
        replaced(JITFunction, "parse", lambda function: frontend.parse(function.src)),
    ):
        yield


def linked(generate: Callable[[], Any], context: Any, known: dict[Hashable, _Helper]) -> Any:
    """The module that `generate()` gives. `known` keeps helpers for later calls with the same options."""
    token = _unit.set(unit := _Unit(known))
    try:
        with _hooked(), descriptors.checked():
            module = generate()
    finally:
        _unit.reset(token)
    if not unit.needed:
        return module
    return _parsed([_Text.of(module), *unit.needed.values()], context)


def _parsed(texts: list[_Text], context: Any) -> Any:
    functions = {name: function for text in texts for name, function in text.functions.items()}
    parts = [*dict.fromkeys(text.locations for text in texts), "module {", *functions.values(), "}"]
    with tempfile.NamedTemporaryFile("w", suffix=".ttir") as file:  # the parser takes only a path
        file.write("\n".join(parts))
        file.flush()
        module = ir.parse_mlir_module(file.name, context)
    module.context = context
    return module


def _flattened(helper: _Helper, context: Any) -> dict[str, _Text]:
    """Simplified, and with its own helpers inlined, which saves each later kernel that work."""
    own = helper.texts[helper.name]
    # The inliner drops a private function that nothing calls.
    module = _parsed([*helper.texts.values(), own.with_visibility("public")], context)
    manager = ir.pass_manager(context)
    passes.common.add_inliner(manager)
    passes.common.add_cse(manager)
    manager.run(module, "flatten")
    return {helper.name: _Text.of(module).with_visibility("private")}
