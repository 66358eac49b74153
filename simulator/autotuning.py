"""Chooses the configurations of Triton's autotuners without timing them, so that each can be judged.

Triton's own `Autotuner.run` still does the work, with its pruning, hooks and cache. Only the timing is
replaced: the chosen configuration is said to take no time, and the others for ever.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

from opconform.simulator.patching import once_imported, replaced, shared, wrapped

Pick = tuple[str, str]  # a kernel's name and a configuration, as ("_sum", "B=2048, num_warps=4")
Slot = tuple[str, int]  # a kernel's name, and how many times the call had tuned it before

_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
_entered: list["Choice"] = []


class Choice:
    """One configuration for each autotuner that a call meets. Inside `with choice:` those are used.

    A kernel that `picks` does not name gets its first configuration that compiles. Every autotuner starts
    with an empty cache. If `tuning`, its kernel also runs once as a trial, as on a GPU's first call with a
    key. Otherwise it runs as on later calls, with no trial and no `reset_to_zero`.
    """

    def __init__(self, picks: Iterable[Pick] = (), tuning: bool = True) -> None:
        self.picks, self.tuning = list(picks), tuning  # after a run, `picks` is what that run used
        self._blamed: list[Pick] | None = None
        self._sweep: _Sweep | None = None

    def __repr__(self) -> str:
        return f"Choice({self.picks!r}, tuning={self.tuning})"

    def __str__(self) -> str:
        """Such as "_sum with B=2048, num_warps=4". It is empty if no autotuner had a choice to make."""
        picks = dict.fromkeys(self._blamed or self.picks)
        text = " and ".join(f"{kernel} with {configuration}" for kernel, configuration in picks)
        if self._blamed == [] and text:
            return text + (", on the call that tunes it" if self.tuning else ", once it is tuned")
        return text

    def __enter__(self) -> Self:
        self._wanted, self.picks = _by_slot(self.picks), []
        self._tunings: Counter[str] = Counter()
        self._met: set[int] = set()
        self._made = ExitStack()
        self._made.enter_context(_hooks())
        _entered.append(self)
        self._made.callback(_entered.remove, self)
        return self

    def __exit__(self, *error: object) -> None:
        self._made.close()

    def narrowed(self, passing: "Choice", fails: Callable[[], bool]) -> "Choice":
        """A failing choice that differs from `passing` in one thing, and describes itself by that thing.

        `fails()` runs the call again and judges it. If no one difference is enough, this choice is returned.
        """
        good = _by_slot(passing.picks)
        changes = {slot: one for slot, one in _by_slot(self.picks).items() if good.get(slot) != one}
        suspects: list[tuple[bool, dict[Slot, str]]] = (
            [(self.tuning, {})] if self.tuning != passing.tuning else []
        )
        for tuning in dict.fromkeys([passing.tuning, self.tuning]):
            suspects += [(tuning, {slot: one}) for slot, one in changes.items()]
        for tuning, change in suspects:
            with Choice(_as_picks(good | change), tuning) as choice:
                failed = fails()
            if failed:
                choice._blamed = _as_picks(change)
                return choice
        return self

    def _order(self, slot: Slot, offered: dict[str, Any]) -> list[str]:
        """The configurations to try, until one compiles."""
        if self._wanted.get(slot) in offered:
            return [self._wanted[slot], *offered]
        return self._sweep.order(slot, offered) if self._sweep else list(offered)


def _by_slot(picks: list[Pick]) -> dict[Slot, str]:
    seen: Counter[str] = Counter()
    slots = {}
    for kernel, configuration in picks:
        slots[kernel, seen[kernel]] = configuration
        seen[kernel] += 1
    return slots


def _as_picks(slots: dict[Slot, str]) -> list[Pick]:
    return [(kernel, configuration) for (kernel, _), configuration in slots.items()]


@dataclass
class _Sweep:
    """What the runs of one call have met and tried. Configurations that would run alike share a `kind`."""

    kinds: dict[tuple[Slot, str], Any] = field(default_factory=dict)
    met: set[tuple[Slot, Any]] = field(default_factory=set)
    tried: set[tuple[Slot, Any]] = field(default_factory=set)

    def order(self, slot: Slot, offered: dict[str, Any]) -> list[str]:
        self.kinds |= {(slot, name): kind for name, kind in offered.items()}
        self.met |= {(slot, kind) for kind in offered.values()}
        return sorted(offered, key=lambda name: (slot, offered[name]) in self.tried)

    def note(self, slot: Slot, name: str) -> None:
        self.tried.add((slot, self.kinds[slot, name]))


def configurations() -> Iterator[Choice]:
    """The choices that give each configuration of each autotuner one run of a call.

        for choice in configurations():
            with choice:
                check(kernel(x))

    The first run finds the autotuners. They move on together, so there are as many runs as the largest has
    configurations, and one if there is none.
    """
    sweep, before = _Sweep(), -1
    # An autotuner that only some runs meet would never be finished, so a run must also make progress.
    while before < 0 or (sweep.met - sweep.tried and len(sweep.tried) > before):
        choice = Choice(tuning=before < 0)
        choice._sweep, before = sweep, len(sweep.tried)
        yield choice


_default: list[Choice] = []  # that of `simulate()`, while it lasts


@contextmanager
def untimed() -> Iterator[None]:
    """For a simulated GPU: outside any other choice, an autotuner takes its first configuration."""
    with Choice() as choice:
        _entered.insert(0, _entered.pop())
        _default.append(choice)
        try:
            yield
        finally:
            _default.remove(choice)


@shared
def _hooks() -> AbstractContextManager[None]:
    return once_imported("triton", _hook_autotuner)


@contextmanager
def _hook_autotuner() -> Iterator[None]:
    from triton.runtime.autotuner import Autotuner

    with (
        wrapped(Autotuner, "run", _run),
        wrapped(Autotuner, "prune_configs", _prune),
        wrapped(Autotuner, "_bench", _bench),
    ):
        yield


def _nothing(*arguments: Any, **keywords: Any) -> None:
    pass


def _run(stock: Any, tuner: Any, /, *arguments: Any, **keywords: Any) -> Any:
    choice = _entered[-1]
    if id(tuner) not in choice._met:
        choice._met.add(id(tuner))
        # Neither cache may hold a choice that no timing made, nor hide the configurations behind one.
        choice._made.enter_context(replaced(tuner, "cache", {}))
        choice._made.enter_context(replaced(tuner, "cache_results", False))
    if choice.tuning:
        return stock(tuner, *arguments, **keywords)
    with replaced(tuner, "pre_hook", _nothing), replaced(tuner, "post_hook", _nothing):
        return stock(tuner, *arguments, **keywords)


# An autotuner's id -> the configurations that it is about to time, and then the one that was chosen.
_offered: dict[int, list[Any]] = {}
_chosen: dict[int, Any] = {}


def _prune(stock: Any, tuner: Any, keywords: Any) -> Any:
    _offered[id(tuner)] = configs = list(stock(tuner, keywords))
    return configs


def _bench(stock: Any, tuner: Any, /, *arguments: Any, config: Any, **keywords: Any) -> list[float]:
    choice = _entered[-1]

    def compiles(config: Any) -> bool:
        """Triton gives an infinite time to one that fails a static assertion or needs too much memory."""
        with replaced(tuner, "do_bench", _once):
            more = {} if choice.tuning else {"warmup": True}
            return math.isfinite(stock(tuner, *arguments, config=config, **keywords | more)[0])

    if id(tuner) in _offered:
        _chosen[id(tuner)] = _choose(choice, tuner, _offered.pop(id(tuner)), compiles)
    return [0.0 if config is _chosen.get(id(tuner)) else math.inf] * 3


def _once(launch: Callable[[], Any], quantiles: Any) -> list[float]:
    launch()
    return [0.0] * 3


def _choose(choice: Choice, tuner: Any, configs: list[Any], compiles: Callable[[Any], bool]) -> Any:
    kernel = tuner.base_fn.__name__
    slot = kernel, choice._tunings[kernel]
    choice._tunings[kernel] += 1
    named = _named(tuner, configs)
    options = _options_read(tuner) if _default else _OPTIONS
    kinds = {
        name: (repr(config.kwargs), config.pre_hook, *(getattr(config, option) for option in options))
        for name, config in named.items()
    }
    for name in choice._order(slot, kinds):
        if choice._sweep:
            choice._sweep.note(slot, name)
        choice.picks.append((kernel, name))  # before its trial, which may raise
        if compiles(named[name]):
            return named[name]
        choice.picks.pop()
    return None


def _named(tuner: Any, configs: list[Any]) -> dict[str, Any]:
    """Each configuration under its text, which has the options that tell the autotuner's apart."""
    shown = [
        option
        for option in _OPTIONS
        if option == "num_warps" or len({getattr(config, option) for config in tuner.configs}) > 1
    ]
    named: dict[str, Any] = {}
    for config in configs:
        values = config.kwargs | {option: getattr(config, option) for option in shown}
        name = ", ".join(f"{key}={value}" for key, value in values.items())
        named[f"{name} (number {len(named) + 1})" if name in named else name] = config
    return named


def _options_read(tuner: Any) -> list[str]:
    """The options that can reach the IR: those that the kernel or one of its heuristics names."""
    text, layer = "", tuner.fn
    while not hasattr(layer, "src") and hasattr(layer, "fn"):
        for heuristic in getattr(layer, "values", {}).values():
            text += str(heuristic.__code__.co_consts if hasattr(heuristic, "__code__") else _OPTIONS)
        layer = layer.fn
    text += getattr(layer, "src", str(_OPTIONS))
    return [option for option in _OPTIONS if option in text]
