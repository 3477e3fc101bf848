"""The functions written in C whose effects are known. A call of any other cannot be repeated without making it."""

from __future__ import annotations

import enum
from types import BuiltinFunctionType, MethodDescriptorType, MethodWrapperType, ModuleType, WrapperDescriptorType
from typing import Any

import numpy as np

from shapegrad.graph.python.anatomy import native_base


class Purity(enum.Enum):
    INERT = enum.auto()
    """It looks into none of its arguments."""
    SHALLOW = enum.auto()
    """It takes the items of its arguments, and hands them on."""
    DEEP = enum.auto()
    """It may look into all that its arguments hold, by Python's protocols, which symbolic numbers follow."""
    OPAQUE = enum.auto()
    """The same, but it needs plain numbers."""
    REWRITES = enum.auto()
    """It changes the container that is its first argument."""


def _table(**rows: str) -> dict[tuple[str, str], Purity]:
    """Each row is `owner: names; owner: names`, where `*` stands for any other name."""
    table: dict[tuple[str, str], Purity] = {}
    for purity, text in rows.items():
        for owners, _, names in (part.partition(":") for part in text.split(";")):
            table |= {(owner, name): Purity[purity] for owner in owners.split() for name in names.split()}
    return table


_PURITIES = _table(
    INERT="""
        builtins: isinstance issubclass callable type slice super object property staticmethod classmethod
            __build_class__ method function;
        object: __new__ __init__ __init_subclass__ __eq__ __ne__ __subclasshook__ __str__ __format__;
        type: __call__ __new__ __init__ __instancecheck__ __subclasscheck__ __prepare__ mro;
        property function staticmethod classmethod: __get__ __set__ __set_name__ __init__ getter setter deleter;
        BaseException: *; GenericAlias UnionType: *; functools: partial; types: SimpleNamespace GenericAlias;
        operator _operator: attrgetter itemgetter methodcaller is_ is_not; _abc _typing typing: *;
        weakref _weakref: ReferenceType; _warnings: warn _filters_mutated _filters_mutated_lock_held
            _acquire_lock _release_lock;
        sys: exc_info exception intern getrecursionlimit; numpy: may_share_memory shares_memory errstate;
        shapegrad.core._dispatch: owner;
        dict OrderedDict defaultdict list set deque: __new__
    """,
    SHALLOW="""
        builtins: list tuple iter next reversed enumerate zip map set frozenset; collections: deque;
        generator: send throw close __next__ __iter__; posix: fspath;
        builtins: mappingproxy; mappingproxy: get copy keys values items;
        itertools: chain islice cycle repeat product permutations combinations combinations_with_replacement
            zip_longest pairwise tee batched count;
        tuple frozenset: __new__ __iter__ __len__ __getitem__;
        list deque set frozenset dict OrderedDict defaultdict: copy __copy__ __iter__ __reversed__ keys values items
            fromkeys
    """,
    DEEP="""
        builtins: sorted any all filter bool repr str ascii format divmod; itertools chain: *;
        _functools: reduce cmp_to_key; math: prod; operator _operator: add sub mul matmul truediv floordiv mod pow
            neg pos abs invert and_ or_ xor lshift rshift eq ne lt le gt ge not_ truth concat countOf indexOf;
        tuple frozenset dict_keys dict_values dict_items SimpleNamespace: *;
        list deque set dict OrderedDict defaultdict: index count __contains__ __eq__ __ne__ __lt__ __le__ __gt__ __ge__
            __repr__ __add__ __mul__ __rmul__ __or__ __and__ __sub__ __xor__ union intersection difference issubset
            issuperset isdisjoint symmetric_difference
    """,
    OPAQUE="""
        builtins: abs round pow int float complex range bytes chr ord bin hex oct; math cmath _struct _sre _string: *;
        operator _operator: index; _bisect: bisect_left bisect_right; decimal Decimal Pattern Match slice: *;
        int float complex bool str bytes range: *; _statistics: *; datetime timedelta: timedelta total_seconds
    """,
    REWRITES="""
        list deque set dict OrderedDict defaultdict: *;
        _heapq: heappush heappop heapify heappushpop heapreplace; _collections: _count_elements
    """,
)
_IMPURE_IN_NUMPY = frozenset(
    """
    load save savez savez_compressed savetxt loadtxt genfromtxt fromfile fromregex memmap open_memmap tofile dump flush
    seterr geterr set_printoptions datetime64 from_dlpack frombuffer
    """.split()
)
_METHODS = (MethodDescriptorType, WrapperDescriptorType)


def unbound(function: Any) -> tuple[Any, tuple[Any, ...]]:
    """Return a method in C as its class has it, with the object that it was bound to."""
    if type(function) is MethodWrapperType:
        return vars(function.__objclass__)[function.__name__], (function.__self__,)
    if issubclass(type(function), BuiltinFunctionType) and not issubclass(
        type(function.__self__), ModuleType | type | None
    ):
        owner, name = function.__self__, function.__name__
        methods = (vars(base).get(name) for base in type(owner).__mro__)
        if (method := next((each for each in methods if type(each) is MethodDescriptorType), None)) is not None:
            return method, (owner,)
    return function, ()


def name_of(function: Any) -> tuple[str, str]:
    """Return the module or the class that an unbound function belongs to, and its name."""
    kind = type(function)
    if issubclass(kind, type):
        base = native_base(function)
        if str(function.__module__).startswith("numpy"):
            base = function
        return ("BaseException", "") if issubclass(base, BaseException) else (base.__module__, base.__name__)
    if kind is np.ufunc:
        return "numpy", function.__name__
    if kind in _METHODS:
        return _name_of_class(function.__objclass__), function.__name__
    if kind is BuiltinFunctionType and issubclass(type(function.__self__), type):
        return _name_of_class(native_base(function.__self__)), function.__name__
    if kind is BuiltinFunctionType and type(function.__self__) is ModuleType:
        return function.__self__.__name__, function.__name__
    return str(getattr(function, "__module__", None) or kind.__module__), getattr(function, "__name__", kind.__name__)


def _name_of_class(kind: type) -> str:
    if issubclass(kind, BaseException):
        return "BaseException"
    return kind.__module__ if kind.__module__.startswith("numpy") else kind.__name__


def purity_of(owner: str, name: str) -> Purity | None:
    package, _, inner = owner.partition(".")
    if package == "numpy" and ("numpy", name) not in _PURITIES:
        is_pure = name not in _IMPURE_IN_NUMPY and not inner.startswith(("random", "ctypeslib", "testing"))
        return Purity.OPAQUE if is_pure else None
    owner = package if package == "numpy" else owner
    if owner.endswith("iterator") and name in ("__next__", "__iter__"):
        return Purity.SHALLOW
    return _PURITIES.get((owner, name)) or _PURITIES.get((owner, "*"))
