"""What `results.jsonl` holds: a `Header` on line 1, then one `Result` on each line.

Numbers that may be NaN, infinite or beyond 2^53 are stored as text, because JSON cannot hold them.
"""

from typing import Any, Literal

from msgspec import Struct

FORMAT = 1

Verdict = Literal["pass", "fail", "crash", "timeout", "unsupported", "known", "fixed"]

FAILING = frozenset({"fail", "crash", "timeout"})

FailureKind = Literal[
    "value",  # a finite number outside its interval
    "precision",  # outside, but inside what an accumulator of the result's own dtype allows
    "nonfinite",  # a NaN or an infinity is missing, or should not be there
    "dtype",
    "shape",
    "layout",  # the library reports another layout, or left padding that is not zero
    "unwritten",  # part of the destination still holds its poison
    "input-changed",
    "out-of-bounds",  # memory around a tensor was written
    "race",  # two programs of a launch touch one element, and their order decides the result
    "undefined-value",  # the result depends on unwritten memory, or on a masked load without `other=`
    "missing-error",
    "unexpected-error",
    "adapter-error",  # an exception outside the library's call
    "crash",
    "timeout",
]

# One wrong line of a kernel shows as any of these, depending on the input.
WRONG_VALUES = frozenset({"value", "precision", "nonfinite"})
# The cause of one of these names a line of source, which tells it from another bug.
LOCATED = frozenset({"unexpected-error", "out-of-bounds", "race", "undefined-value"})

ReasonCode = Literal[
    "",
    # Why a call is unsupported:
    "no-op",  # the backend lacks the op
    "out-of-scope",  # it declares the op, but not this dtype, layout or argument
    "edge",
    "dialect",  # the case assumes another
    "undefined",  # no answer is right or wrong
    "invalid",  # the backend is not tried on invalid calls
    "declined",  # the adapter, or a kernel's `supports`, left it out
    "not-run",
    "given-up",  # after several hangs
    # What there is to say of a pass:
    "refused",  # rightly so
    "allowance",
    "lax-tolerance",
    "too-wide",  # an estimated interval that proves nothing, so the call does not count as judged
    # And of a failure:
    "fault-is-fixed",  # an entry would explain it, but its minimal case passes
]
WEAK = frozenset({"allowance", "lax-tolerance", "too-wide"})
NOT_RUN = frozenset({"not-run", "given-up"})

# `causes.py` has the words for each.
DiagnosisCode = Literal[
    "unwritten-memory", "dialect", "strides", "upstream-strides", "offset-wraps", "stale", "past-the-end",
    "first-rows", "drops-nan", "keeps-nan", "ties-away", "truncates", "narrow-float", "narrow-integer",
    "through-float", "accumulator", "carry", "tail", "head", "padding", "divisor", "argument",
    "cancels", "located", "allowance", "step",
]  # fmt: skip

# The magnitudes that part an elementwise op's inputs into bins: each binade near 1, and wider steps beyond.
# The bin of a finite x is `sign(x) * bisect_right(INPUT_EDGES, abs(x))`, so 0 holds the zeros alone.
# Results store these numbers, so the edges must never change.
INPUT_EDGES = tuple(
    2.0**exponent
    for exponent in (
        *(-1074, -1022, -512, -256, -149, -126, -96, -64, -48, -32, -24, -20),
        *range(-16, 17),
        *(20, 24, 32, 48, 64, 96, 128, 256, 512),
    )
)
MAX_RANGES = 4  # of the inputs that fail, in one failure or finding


class Diagnosis(Struct, frozen=True, omit_defaults=True):
    """The simple explanation of a failure. Failures are grouped by it."""

    code: DiagnosisCode
    subject: str = ""  # such as a dtype, an argument, a dialect switch or a line of source
    answer: str = ""  # of that switch
    count: int = 0  # of elements or rows


class Element(Struct, frozen=True):
    """The element that lies farthest outside its interval."""

    index: list[int]
    got: str
    exact: str
    low: str
    high: str
    ulps: float | None = None  # None where either value is not a finite float


class ErrorMap(Struct, frozen=True):
    """Where the wrong elements lie, with the output folded to [all leading axes, last axis]."""

    shape: list[int]  # of the output
    rows: list[str]  # a digit for each cell: 0 if it is all right, else 1 (a few wrong) to 9 (all wrong)


class SourceLine(Struct, frozen=True):
    file: str
    line: int
    text: str


class Failure(Struct, frozen=True, omit_defaults=True):
    kind: FailureKind
    message: str
    output: str = ""  # "values", "indices", "grad.x" and so on; empty if the whole call failed
    worst: Element | None = None
    wrong: int = 0
    total: int = 0
    map: ErrorMap | None = None
    cause: str = ""  # the diagnosis in words, such as "accumulates in float16"
    configuration: str = ""  # the autotune configuration that fails, if another does not
    input: str = ""  # the row from which the worst element comes, such as "x[2, :] = [1, nan]"
    ulps: float | None = None  # the greatest error among the wrong elements, if all are finite floats
    answer: str = ""  # a digest of all the outputs, by which a known fault can name this very answer
    diagnosis: Diagnosis | None = None
    also: FailureKind | None = None  # another failure of the call, of which the message tells too
    # For an elementwise op: ranges of the first input, ends included, that hold every wrong element.
    # NaN is the range ("nan", "nan").
    ranges: list[tuple[str, str]] = []
    source: SourceLine | None = None  # the line of a user's kernel that is to blame
    steps: list[str] = []  # of a graph: each step, and after a # whether it passes alone


class Result(Struct, omit_defaults=True, gc=False):
    case: str  # the case's id
    op: str
    backend: str
    verdict: Verdict
    dtype: str = ""  # of the first input
    layout: str = ""  # the first that is not contiguous, or "in-place", "spread" or "unit-axis-stride"
    call: str = ""  # such as "sum(float32[3, 1025] strided, axis=1)"
    origin: str = ""  # "file:line", "bundled:NAME:LINE", "probe", "known", "fuzz" or "shrunk"
    size: int = 0  # input elements
    length: int = 0  # terms that go into one output element
    code: ReasonCode = ""
    reason: str = ""  # the same in words, or the library's own when it rightly refused
    weak: bool = False  # a pass that proves little
    not_run: bool = False  # it is unsupported although the backend declares the call
    edge: str = ""  # for a failure: what makes the call one that no model would make, if anything does
    # These four are set if one of a user's kernels declares the call.
    kernel: str = ""  # its `KernelInfo.name`
    gradient: bool = False
    trivial: bool = False  # the call is invalid, has no defined answer, or has an empty tensor
    bypassed: bool = False  # the kernel wraps a Triton kernel, and answered without launching one
    error: float | None = None  # the largest error of the first output, in ulps of its exact value
    bound: float | None = None  # what the interval allowed at that element, in the same ulps
    # For an elementwise op: the largest finite error in each bin of `INPUT_EDGES` that the first input
    # reaches, and the inputs at which `error` is, such as "x = 0.5, y = 3".
    errors: dict[int, float] = {}
    error_at: str = ""
    asked: list[str] = []  # the dialect switches on which the right answer depends
    got: str = ""  # the first elements of the answer, or "refused"
    exact: str = ""  # the same elements of the exact result, or "an error (axis)"
    failure: Failure | None = None  # set for fail, crash, timeout and known
    known: str = ""  # the id of the known-faults entry, for known and fixed
    also_known: list[str] = []  # further entries that explain a part of the answer
    spec: dict[str, Any] | None = None  # the case as a case file would hold it; None if that is long
    script: str = ""  # shows the failure with the library alone
    rerun_flags: list[str] | None = None  # set by a merge where they differ from the header's
    run: str = ""  # set by a merge if runs disagree on this case and backend: the file it came from

    @property
    def counts_as(self) -> Verdict:
        """An answer inside an interval that is too wide to tell has not been judged."""
        return "unsupported" if self.code == "too-wide" else self.verdict


class KernelInfo(Struct, frozen=True, omit_defaults=True):
    """What one of a user's functions declares."""

    name: str  # no other in its backend has it
    op: str
    dtypes: list[str] = []  # empty if it names none
    gradient: bool = False
    probed: bool = False  # the run set out to try all of this, and not only some chosen cases
    formula: bool = False  # its op is a formula, whose intervals are estimates
    steps: list[str] = []  # of that formula, a line each


class OpDialect(Struct, frozen=True, omit_defaults=True):
    """The answers that one op or kernel of a backend gives in place of the backend's."""

    op: str
    dialect: dict[str, str]
    kernel: str = ""


class BackendInfo(Struct, frozen=True, omit_defaults=True):
    name: str
    spec: str = ""  # what `-b` takes to select it
    library: str = ""
    version: str = ""
    device: str = ""  # such as "cpu", "cpu (simulated GPU)" or a GPU's name
    dialect: dict[str, str] = {}  # its answer for every switch
    sources: dict[str, str] = {}  # where each declared answer comes from
    op_dialects: list[OpDialect] = []
    install: str = ""  # set if the backend is not installed: the command that installs it
    warning: str = ""  # such as that the library is older than any that opconform knows
    asked_as: str = ""  # the `-b` that brought it in; empty if it ran by default
    kernels: list[KernelInfo] = []
    digest: str = ""  # of a user's source files
    shards: list[str] = []  # set by a merge: those it ran in, with "1/1" for a whole run
    plans: dict[str, list[str]] = {}  # set by a merge: the same, for each run that was split into shards


class Question(Struct, frozen=True):
    """One dialect switch."""

    name: str
    question: str
    example: str  # a small call
    answers: dict[str, str]  # each value of the switch, with what the example then gives
    default: str


class KnownFaultInfo(Struct, frozen=True, omit_defaults=True):
    id: str
    title: str
    why: str = ""
    category: str = ""  # "fault", "documented" or "policy"; empty in results that do not say
    warning: str = ""  # for its author, if it can hide a new fault


class Header(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    version: str = ""  # of opconform
    started: str = ""  # ISO 8601
    python: str = ""
    platform: str = ""
    instruction_set: str = ""
    device: str = ""
    seed: int = 0
    depth: str = ""
    judged_as: str = ""  # the value of `--as`
    shard: str = ""
    plan: str = ""  # a digest of the selection and the options, which the shards of one run share
    ops: list[str] = []  # those that were asked for by name
    families: dict[str, str] = {}  # of each op that a backend declares
    by_id: bool = False  # its cases were asked for by their ids
    fingerprint: str = ""  # of the cases and versions; `--resume` needs the same one
    backends: list[BackendInfo] = []
    questions: list[Question] = []
    known: list[KnownFaultInfo] = []
    # Flags that a rerun needs besides the case's file, `--case` and `-b`, such as ["--depth", "deep"].
    rerun_flags: list[str] = []
    planned: int = 0  # results that a finished run holds; 0 if that was not known at the start
    unfinished: bool = False  # a search that has not come to its end, or a merge of an unfinished run
    notes: list[str] = []  # what a reader must be told, such as that merged runs disagree
