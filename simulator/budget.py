"""A limit on simulated work, so that a launch that is only large is refused and does not seem to hang.

Work is counted in lanes of ops, so the same launch is refused on any machine.
"""

from dataclasses import dataclass

from opconform.simulator.errors import TooLarge

_LANES_A_SECOND = 5e8  # roughly, on one core
# A basic block that takes fewer lanes is free. So a loop that never ends on a small input is still a hang.
_FREE = 1 << 16


@dataclass
class Budget:
    lanes: float
    spent: int = 0
    seconds: float = 0  # about how long all of it takes, the free blocks included

    def __enter__(self) -> "Budget":
        _budgets.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        _budgets.pop()

    def spend(self, lanes: int) -> None:
        self.seconds += lanes / _LANES_A_SECOND
        self.spent += lanes * (lanes >= _FREE)
        self.expect(0)

    def expect(self, lanes: float) -> None:
        """Raises if so many more would be too many."""
        if self.spent + lanes > self.lanes:
            raise TooLarge("so much work within the time limit")


_budgets: list[Budget] = []  # not a context variable, since autograd may launch from another thread


def current() -> Budget | None:
    return _budgets[-1] if _budgets else None


def limited(seconds: float) -> Budget:
    """In `with`, a launch raises `TooLarge` once it is clear that those inside would take about so long."""
    return Budget(seconds * _LANES_A_SECOND)
