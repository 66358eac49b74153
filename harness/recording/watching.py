"""Seeing each ATen call that PyTorch makes, and the module that makes it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.nn.modules import module as hooks
from torch.utils._python_dispatch import TorchDispatchMode

# Gets the operator, its arguments by name, and the module. It is called before the operator runs.
Note = Callable[[Any, dict[str, Any], str], None]
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


class _Modules:
    """The modules that are running. Each is named by its path from the outermost one."""

    def __init__(self) -> None:
        self._names: dict[torch.nn.Module, str] = {}
        self.running = ["outside any module"]

    def enter(self, module: torch.nn.Module, inputs: Any) -> None:
        if module not in self._names:
            for name, part in module.named_modules(prefix=type(module).__name__):
                self._names.setdefault(part, name)
        self.running.append(self._names[module])

    def leave(self, module: torch.nn.Module, inputs: Any, output: Any) -> None:
        if self.running[1:]:
            self.running.pop()


class _Watcher(TorchDispatchMode):
    def __init__(self, note: Note, modules: _Modules) -> None:
        super().__init__()
        self._note, self._modules = note, modules

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        # In inference mode, an operator such as `linear` gets here before it is taken apart. That is left
        # to its own kernel, since `decompose` prefers versions in Python, which compute otherwise.
        if torch._C._dispatch_has_kernel_for_dispatch_key(function.name(), _COMPOSITE):
            with self:
                return function._op_dk(_COMPOSITE, *args, **kwargs)
        names = [one.name for one in function._schema.arguments]
        self._note(function, dict(zip(names, args, strict=False)) | kwargs, self._modules.running[-1])
        return function(*args, **kwargs)


@contextlib.contextmanager
def watched(note: Note) -> Iterator[None]:
    modules = _Modules()
    with contextlib.ExitStack() as stack:
        # On its fast path, a whole layer of `nn.Transformer` is one operator.
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        stack.enter_context(hooks.register_module_forward_pre_hook(modules.enter))
        stack.enter_context(hooks.register_module_forward_hook(modules.leave, always_call=True))
        stack.enter_context(_Watcher(note, modules))
        yield
