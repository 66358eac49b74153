"""What a backend's calls are judged by, and one output of a reply as the judge looks at it."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from opconform.adapters.scope import Scope
from opconform.reference import Call, Expectation, Expected, expect
from opconform.reference.model.dtypes import FLOAT8, HALVES, Array, dtype_name
from opconform.tolerance import Tolerance


@dataclass(frozen=True, eq=False)
class Criteria:
    scope: Scope
    dialect: Mapping[str, str] = field(default_factory=dict)
    tolerance: Tolerance = field(default_factory=Tolerance)

    def expect(self, call: Call, narrow: bool = False) -> Expectation:
        """For a variation of a call that was judged. An estimate costs too much to make again."""
        if call.declaration.estimate:
            return Expectation(call, undefined="its intervals are not estimated again")
        returns = self.scope.returns
        if self.scope.needs_out and call.out and call.out.dtype == returns:
            call = replace(call, out=None)  # it was added for the backend, and does not choose the dtype
        return expect(call, self.dialect, returns=returns, narrow=narrow)


@dataclass(frozen=True)
class Observation:
    """One output of a reply, held against an expectation: the true one, or that of a misread call."""

    expectation: Expectation
    criteria: Criteria
    outputs: Mapping[str, Array]  # the reply's, in the right shapes where they have the right sizes
    name: str = ""  # empty if the whole call failed

    @property
    def call(self) -> Call:
        return self.expectation.call

    @property
    def got(self) -> Array:
        return self.outputs[self.name]

    @property
    def expected(self) -> Expected | None:
        """Unless the expectation has no such output, or one of another shape."""
        expected = self.expectation.outputs.get(self.name)
        return expected if expected and expected.shape == self.got.shape else None

    @functools.cached_property
    def half(self) -> str | None:
        """The half or float8 dtype in which the call may be computed."""
        result = self.call.result.dtype if self.call.result else None
        if result in FLOAT8:
            return result
        return next((one for one in (result, dtype_name(self.got), self.call.x.dtype) if one in HALVES), None)

    def of(self, call: Call) -> "Observation":
        return replace(self, expectation=self.criteria.expect(call))

    def in_dialect(self, switches: Mapping[str, str]) -> "Observation":
        criteria = replace(self.criteria, dialect={**self.criteria.dialect, **switches})
        return replace(self, criteria=criteria).of(self.call)
