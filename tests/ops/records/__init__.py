"""One record for each op. Each module here lists some as `RECORDS`, and tests/ops/test_records.py tests them all.

Record(
    "roll", sg.roll, np.roll,
    cases=[case(t(3, 4), 1, axis=0), case(t(5), -2)],
    errors=[error(IndexError, "axis 2 is out of range", t(3, 4), 1, axis=2)],
)
"""

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

FLOAT = ("float32", "float64", "float16")
INTEGER = ("int64", "int32", "uint8")
COMPLEX = ("complex64", "complex128")
REAL = FLOAT + INTEGER
INEXACT = FLOAT + COMPLEX
NUMERIC = REAL + COMPLEX
ORDERED = (*REAL, "bool")
ALL = (*NUMERIC, "bool")


@dataclass(frozen=True)
class Values:
    """The recipe for one tensor argument. Make it with `t`, `indices` or `mask`."""

    shape: tuple[int, ...]
    low: float
    high: float
    dtype: str | None = None
    """`None` stands for the dtype under test. Only such tensors are differentiated."""
    then: Callable[[np.ndarray], np.ndarray] | None = None

    def draw(self, dtype, random):
        dtype = np.dtype(self.dtype or dtype)
        values = self._spread(random)
        if dtype.kind == "c":
            values = values + 1j * self._spread(random)
        elif dtype.kind == "b":
            values = values > (self.low + self.high) / 2
        elif dtype.kind in "iu" and self.dtype:
            values = np.floor(values)
        elif dtype.kind in "iu":
            values = np.ceil(abs(values)) if dtype.kind == "u" else np.sign(values) * np.ceil(abs(values))
        return np.array(self.then(values) if self.then else values).astype(dtype)

    def _spread(self, random):
        """Distinct values in random order, so that no finite difference meets a tie."""
        count = int(np.prod(self.shape))
        steps = random.permutation(count) + random.uniform(0.2, 0.8, count)
        return (self.low + (self.high - self.low) * steps / max(count, 1)).reshape(self.shape)


def t(*shape, low=-2.0, high=2.0, dtype=None, then=None):
    """A tensor of the dtype under test, or always of `dtype`. `then` may change its values, say to sort them."""
    return Values(shape, low, high, dtype, then)


def indices(*shape, high, low=0):
    return Values(shape, low, high, "int64")


def mask(*shape):
    return Values(shape, 0, 1, "bool")


@dataclass(frozen=True)
class Case:
    args: tuple
    kwargs: dict

    def __str__(self):
        def spell(value):
            return f"t{value.shape}" if isinstance(value, Values) else repr(value)

        return ", ".join([*map(spell, self.args), *(f"{name}={spell(value)}" for name, value in self.kwargs.items())])


def case(*args, **kwargs):
    """One call. `Values` and NumPy arrays become tensors, in lists and tuples too; the rest is passed as it is."""
    return Case(args, kwargs)


def error(kind, match, /, *args, **kwargs):
    """A call that must raise `kind` on both back ends, with a message that the regular expression `match` finds."""
    return kind, match, Case(args, kwargs)


@dataclass(frozen=True)
class Record:
    name: str
    """The public name, such as "sum" or "linalg.solve". Several records of one op add a word: "pad reflect"."""
    op: Callable
    """Takes tensors, changes none, and returns a tensor or a sequence of them."""
    reference: Callable
    """Takes the same arguments as arrays, with floats in double precision, and uses nothing of ours."""
    cases: Sequence[Case]
    """Small: at most a few hundred elements. The first is also tried with empty axes, and with 0-d tensors."""
    errors: Sequence[tuple] = ()
    dtypes: Sequence[str] = FLOAT
    """Float results must have the precision of the dtype under test."""
    large: Sequence[Case] = field(default=(), kw_only=True)
    """Run in float32 only, native against NumPy and the reference: sizes that reach the kernels' tiles and tails."""
    order: int = field(default=2, kw_only=True)
    """The highest derivative to check."""
    tolerance: float = field(default=1.0, kw_only=True)
    """Multiplies the error that each precision is allowed."""
    needs_elements: bool = field(default=False, kw_only=True)
    """Whether the op may refuse empty and 0-d inputs that the reference takes. It must do so with a clear error."""


def all_records():
    modules = (importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__))
    return [record for module in modules for record in module.RECORDS]
