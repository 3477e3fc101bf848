"""The allow-list: each name that a file may use, and what we do in its place. Nothing is ever imported for a file."""

from __future__ import annotations

import collections
import math
import re
from collections.abc import Callable, Mapping, Sized
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.core.creation import from_numpy
from shapegrad.core.dtypes import NAMES
from shapegrad.core.memory import host_values
from shapegrad.core.tensor import Tensor
from shapegrad.io.archive import dense
from shapegrad.io.budget import Budget, require_counts
from shapegrad.io.pytorch import storages
from shapegrad.io.pytorch.machine import keys
from shapegrad.io.pytorch.storages import KINDS, Storage
from shapegrad.shapes.dtypes import BITS

_STORAGE = re.compile(rf"torch(?:\.cuda)?\.({'|'.join(KINDS)})(?:Storage|Tensor)")
_DTYPES = {f"torch.{name}": name for name in BITS}
_SYNONYMS = {
    "__builtin__": "builtins",
    "numpy.core.multiarray": "numpy._core.multiarray",
    "numpy.core.numeric": "numpy._core.numeric",
}
_FACTORIES = {f"builtins.{kind.__name__}": kind for kind in (dict, list, set, int, float)} | {"builtins.long": int}
"""What a `defaultdict` may make. Protocol 2 spells `int` as Python 2's `long`."""
_HINTS = {
    r"torch\.nn\.modules|torchvision|__main__\.": "if that is a model, save its state_dict() instead",
    r"sparse|qtensor|QU?Int|meta_tensor|float[48]|complex32|ComplexHalf|nested": "shapegrad has no such tensors",
    r"": "if you trust the file, open it in PyTorch and save the tensors alone",
}


class Meanings:
    """What PyTorch's own types become."""

    functions: Mapping[str, Callable[..., object]] = {}
    """Further names that are allowed, with what is called for each."""

    def __init__(self, *, widen: bool = False) -> None:
        self.widen = widen
        """Whether bfloat16 becomes float32."""

    def tensor(self, values: Tensor, requires_grad: bool, is_parameter: bool) -> Tensor:
        return values

    def size(self, sizes: tuple[int, ...]) -> object:
        return sizes

    def device(self, name: str) -> object:
        return name

    def imported(self, module: str, name: str) -> Any:
        """Return a class whose instances are nothing but their attributes, a function to hand on uncalled, or None."""
        return None

    def restore(self, record: Any, attributes: dict[str, Any]) -> None:
        vars(record).update(attributes)


@dataclass(eq=False)
class Name:
    """An allowed class or function. One without a `call` is only ever an argument."""

    text: str
    call: Callable[..., object] | None = None
    kind: str = ""
    """For a class of storage, its dtype."""


@dataclass(eq=False)
class _NumpyDType:
    dtype: np.dtype[Any]


class Allowed:
    """The `Library` for one file."""

    def __init__(self, meanings: Meanings, budget: Budget, persistent: Callable[[Any], object]) -> None:
        self._meanings, self._budget, self.persistent = meanings, budget, persistent
        self._records: tuple[type, ...] = ()
        self._later: list[Callable[[], object]] = []
        self._calls: dict[str, Callable[..., object] | None] = {
            **dict.fromkeys(_FACTORIES),
            "collections.defaultdict": _default_dict,
            "collections.OrderedDict": partial(_mapping, collections.OrderedDict),
            "collections.Counter": partial(_mapping, collections.Counter),
            "builtins.set": lambda items=(): set(keys(_listed(items))),
            "builtins.frozenset": lambda items=(): frozenset(keys(_listed(items))),
            "builtins.complex": lambda real, imaginary: complex(real, imaginary),
            "builtins.bytes": lambda: b"",
            "builtins.bytearray": lambda *text: bytearray(_bytes(*text)),
            "_codecs.encode": _bytes,
            "torch.torch_version.TorchVersion": str.__str__,
            "torch.Size": lambda sizes: meanings.size(_sizes(sizes)),
            "torch.device": lambda kind, index=None: meanings.device(kind + ("" if index is None else f":{index:d}")),
            "torch._utils._rebuild_tensor": self._tensor,
            "torch._utils._rebuild_tensor_v2": self._tensor,
            "torch._utils._rebuild_tensor_v3": self._tensor_of_dtype,
            "torch._utils._rebuild_parameter": self._parameter,
            "torch._utils._rebuild_parameter_with_state": self._parameter,
            "torch.nn.parameter.Parameter": self._parameter,
            "torch._utils._rebuild_device_tensor_from_cpu_tensor": self._from_device,
            "torch._utils._rebuild_device_tensor_from_numpy": self._from_device,
            "torch._tensor._rebuild_from_type_v2": self._with_attributes,
            "numpy.dtype": _numpy_dtype,
            "numpy._core.multiarray.scalar": lambda dtype, data: _numpy_values(dtype, data).reshape(())[()],
            "numpy._core.multiarray._reconstruct": lambda kind, shape, code: np.empty(0),
            "numpy._core.numeric._frombuffer": _numpy_array,
            **dict.fromkeys(("torch.Tensor", "torch.nn.parameter.Buffer", "numpy.ndarray")),
            **meanings.functions,
        }

    def find(self, module: str, name: str) -> object:
        text = f"{_SYNONYMS.get(module, module)}.{name}"
        if text in self._calls:
            return Name(text, self._calls[text])
        if text in _DTYPES:
            return storages.dtype_for(_DTYPES[text], widen=self._meanings.widen)
        if (storage := _STORAGE.fullmatch(text)) or text == "torch.storage.UntypedStorage":
            return Name(text, kind=KINDS[storage[1]] if storage else "uint8")
        if (record := self._meanings.imported(module, name)) is not None:
            if not isinstance(record, type):
                return record
            self._records += (record,) * (record not in self._records)
            kind: Any = record
            return Name(text, lambda: kind.__new__(kind))
        hint = next(hint for pattern, hint in _HINTS.items() if re.search(pattern, text))
        shown = ascii(f"{module}.{name}"[:200])[1:-1]
        raise ValueError(f"it holds {shown}, and only tensors and plain containers are read; {hint}")

    def call(self, function: object, arguments: tuple[Any, ...]) -> object:
        if not isinstance(function, Name) or function.call is None:
            raise ValueError("it is damaged: it calls something that is no function")
        self._spend_on(arguments)
        return function.call(*arguments)

    def _spend_on(self, values: tuple[Any, ...]) -> None:
        """A pickle may hand one long list or text to any number of calls, of which each copies it."""
        for value in values:
            if isinstance(value, Sized) and not isinstance(value, Tensor | np.ndarray):
                self._budget.spend(len(value) * (1 if isinstance(value, str | bytes) else 64))

    def build(self, target: Any, state: Any) -> None:
        """Attributes of tensors and dicts, such as a state's `_metadata`, are dropped."""
        self._spend_on(state if isinstance(state, tuple) else (state,))
        if type(target) is _NumpyDType:
            target.dtype = target.dtype.newbyteorder(">" if state[1] == ">" else "<")
        elif type(target) is np.ndarray and target.base is None and not target.size:
            _, shape, dtype, is_column_major, data = state
            values = _numpy_values(dtype, data)
            if math.prod(_sizes(shape)) != values.size:
                raise ValueError("it is damaged: an array's data does not fit its shape")
            values.reshape(shape)  # It refuses sizes that would overflow.
            checked: Any = 1, tuple(shape), values.dtype, is_column_major is True, values.tobytes()
            target.__setstate__(checked)
        elif type(target) in self._records:
            self._meanings.restore(target, {str.__str__(name): value for name, value in dict.items(state)})
        elif not isinstance(target, Tensor | collections.OrderedDict):
            raise ValueError(f"it is damaged: it sets the state of a {type(target).__name__}")

    def finish(self, value: object) -> Any:
        """Return a file's value, now that its storages have been read."""
        for action in self._later:
            action()
        seen: set[int] = set()
        pending: list[Any] = [value]
        while pending:
            node = pending.pop()
            if isinstance(node, Name | Storage | _NumpyDType):
                what = node.text if isinstance(node, Name) else f"a bare {type(node).__name__.strip('_')}"
                raise ValueError(f"it holds {what}, and only tensors and plain containers are read")
            if isinstance(node, (list, tuple, set, frozenset, dict, *self._records)) and id(node) not in seen:
                seen.add(id(node))
                parts: Any = vars(node) if type(node) in self._records else node
                pending += [*parts, *parts.values()] if isinstance(parts, dict) else parts
        return value

    def _tensor(
        self,
        storage: Storage,
        offset: int,
        shape: Any,
        strides: Any,
        requires_grad: object = False,
        hooks: object = None,
        flags: Any = None,
    ) -> Tensor:
        if type(storage) is not Storage:
            raise ValueError("it is damaged: a tensor has no storage")
        array = storages.view(storage.array, offset, _sizes(shape), _sizes(strides), self._budget)
        for flag, function in (("conj", np.conjugate), ("neg", np.negative)):
            if flags and dict.get(flags, flag):
                array = self._computed(function, array)
        return self._meanings.tensor(from_numpy(array), requires_grad is True, False)

    def _computed(self, function: np.ufunc, array: Array) -> Array:
        """In the legacy format, the storages are read after the tensors are made."""
        self._budget.spend(array.nbytes)
        result = np.empty(array.shape, array.dtype)
        self._later.append(partial(function, array, out=result))
        return result

    def _tensor_of_dtype(
        self,
        storage: Storage,
        offset: int,
        shape: Any,
        strides: Any,
        tracked: Any,
        hooks: Any,
        dtype: Any,
        flags: Any = None,
    ) -> Tensor:
        if type(storage) is not Storage or storage.kind != "uint8" or dtype not in NAMES or dtype.kind != "u":
            raise ValueError("it is damaged: a tensor's dtype does not fit its storage")
        whole = storage.array[: len(storage.array) // dtype.itemsize * dtype.itemsize]
        return self._tensor(Storage(NAMES[dtype], whole.view(dtype)), offset, shape, strides, tracked, hooks, flags)

    def _parameter(self, data: Any, requires_grad: object = True, hooks: object = None, state: object = None) -> Tensor:
        if not isinstance(data, Tensor):
            raise ValueError("it is damaged: a parameter holds no tensor")
        return self._meanings.tensor(data, requires_grad is True, True)

    def _from_device(self, data: Any, dtype: object, device: object, requires_grad: object) -> Tensor:
        """Devices without storages, such as XLA's, save a copy on the CPU."""
        if type(data) is np.ndarray:
            self._budget.spend(data.nbytes)
            data = from_numpy(data.copy())
        return self._meanings.tensor(from_numpy(host_values(data)), requires_grad is True, False)

    def _with_attributes(self, function: object, kind: object, arguments: Any, state: object) -> object:
        return self.call(function, tuple(_listed(arguments)))


def _listed(items: object) -> list[Any] | tuple[Any, ...]:
    if not isinstance(items, list | tuple):
        raise ValueError(f"it is damaged: it has a {type(items).__name__} in the place of a list")
    return items


def _sizes(sizes: object) -> tuple[int, ...]:
    require_counts(_listed(sizes), "a size")
    return tuple(_listed(sizes))


def _mapping(kind: type[dict[Any, Any]], items: object = ()) -> dict[Any, Any]:
    mapping = kind()
    for key, value in items.items() if isinstance(items, dict) else map(_listed, _listed(items)):
        mapping[keys([key])[0]] = value
    return mapping


def _default_dict(factory: Any = None) -> dict[Any, Any]:
    if factory is not None and factory.text not in _FACTORIES:
        raise ValueError(f"it holds a defaultdict of {factory.text}, and only tensors and plain containers are read")
    return collections.defaultdict(factory and _FACTORIES[factory.text])


def _bytes(text: object = b"", encoding: str = "latin1") -> bytes:
    """Protocol 2 has no bytes, and spells them as text."""
    if isinstance(text, bytes | bytearray):
        return bytes(text)
    if type(text) is not str or encoding not in ("latin1", "latin-1"):
        raise ValueError("it is damaged: its bytes are not spelled in Latin-1")
    return text.encode("latin1")


def _numpy_dtype(code: object, align: object = False, copy: object = True) -> _NumpyDType:
    known = {dtype.str[1:]: dtype for dtype in NAMES}
    if type(code) is not str or code not in known:
        raise ValueError(
            f"it holds a NumPy array of dtype {code if type(code) is str else '?'!r:.20}, and not of numbers"
        )
    return _NumpyDType(known[code])


def _numpy_array(data: object, dtype: _NumpyDType, shape: object, order: object, axes: object = None) -> Array:
    """Protocol 5 spells an array so. With `axes`, its memory is that of another order of them."""
    array = _numpy_values(dtype, data).copy().reshape(_sizes(shape), order="F" if order == "F" else "C")
    return array if axes is None else array.transpose(_sizes(axes))


def _numpy_values(dtype: _NumpyDType, data: object) -> Array:
    if type(dtype) is not _NumpyDType:
        raise ValueError("it is damaged: an array has no dtype")
    values = np.frombuffer(_bytes(data), dtype.dtype)
    return values.view(np.uint8) != 0 if values.dtype.kind == "b" else dense(values)
