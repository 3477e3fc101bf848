import asyncio
import collections
import dataclasses
import functools
import inspect
import itertools
import pickle
import sys
import threading
import types
from collections.abc import Callable, Collection, ItemsView, Iterable, Iterator, KeysView, Mapping, Sequence, ValuesView
from typing import Annotated, Final, Literal, NamedTuple, Optional, Protocol, TypeVar

import numpy as np
import pytest
from beartype import beartype
from beartype.vale import Is
from jaxtyping import AnnotationError, Bool, Float, Float64, Int, Shaped, TypeCheckError, jaxtyped
from typing_extensions import TypeAliasType

import shapegrad as sg
from shapegrad import Tensor
from shapegrad.core.guards.signature import MAX_REMEMBERED


def zeros(*shape, dtype="float32"):
    return sg.from_numpy(np.zeros(shape, dtype))


@sg.checked
def affine(x: Float[Tensor, "b i"], w: Float[Tensor, "i o"], scale: float = 1.0) -> Float[Tensor, "b o"]:
    """Return zeros."""
    return zeros(x.shape[0], w.shape[1])


def test_a_wrong_shape_is_one_exception_of_both_kinds_that_names_the_axis():
    with pytest.raises(sg.ShapeError) as caught:
        affine(zeros(2, 3), zeros(4, 5))
    assert isinstance(caught.value, TypeCheckError)
    message = 'affine: w has shape (4, 5), expected (3, 5) for "i o"; axis 0 is 4, but i is 3 (from axis 1 of x)'
    assert str(caught.value) == str(pickle.loads(pickle.dumps(caught.value))) == message


def test_only_a_shape_gives_a_shape_error():
    with pytest.raises(sg.DTypeError, match="x has dtype int64, expected Float") as dtype:
        affine(zeros(2, 3, dtype="int64"), zeros(3, 5))
    with pytest.raises(TypeCheckError, match=r"x has type numpy\.ndarray") as kind:
        affine(np.zeros((2, 3)), zeros(3, 5))
    assert isinstance(dtype.value, TypeCheckError)
    assert not isinstance(dtype.value, sg.ShapeError) and not isinstance(kind.value, sg.ShapeError)


def test_a_remembered_call_still_checks_everything_else():
    x, w = zeros(2, 3), zeros(3, 5)
    for scale in (2.0, 2, np.float32(2), np.int64(2)):
        assert affine(x, w=w, scale=scale).shape == (2, 5)
    with pytest.raises(TypeCheckError, match="scale has type str, expected float"):
        affine(x, w, "2")
    with pytest.raises(TypeCheckError, match="MaskedArray"):
        affine(np.ma.zeros((2, 3), "float32"), w)


def test_the_result_is_checked_at_every_call():
    @sg.checked
    def head(x: Float[Tensor, "n"], count: int) -> Float[Tensor, "n"]:
        return zeros(count)

    head(zeros(3), 3)
    with pytest.raises(sg.ShapeError, match=r"the result has shape \(2,\), expected \(3,\)"):
        head(zeros(3), 2)


def test_the_memo_keys_on_interpolated_values():
    class Cache:
        width, length = 3, 0

        @sg.checked
        def grow(self, x: Float[Tensor, "{self.width}"], by: int) -> Float[Tensor, "{self.length}"]:
            self.length += by
            return zeros(1)

    cache = Cache()
    cache.grow(zeros(3), 1)
    with pytest.raises(sg.ShapeError, match=r"self\.length is 2"):
        cache.grow(zeros(3), 1)
    cache.width = 4
    with pytest.raises(sg.ShapeError, match=r"Cache\.grow: x has shape \(3,\), expected \(4,\)"):
        cache.grow(zeros(3), 1)


def test_a_misspelt_interpolation_is_the_annotations_fault():
    @sg.checked
    def f(x: Float[Tensor, "{size}"], n: int): ...

    with pytest.raises(AnnotationError, match="size"):
        f(zeros(3), 3)


def test_isinstance_in_the_body_sees_this_calls_bindings_and_no_others():
    @sg.checked
    def fits(x: Float[Tensor, "n"], y: Tensor) -> bool:
        return isinstance(y, Float[Tensor, "n k"])

    assert [fits(zeros(3), zeros(*shape)) for shape in [(3, 4), (3, 5), (2, 5)]] == [True, True, False]
    assert isinstance(zeros(9, 9), Float[Tensor, "n k"])


PATTERNS = ["a b", "b a", "*s a", "*#s a", "#a b", "... a", "_ 2", "a #b", "*s", "*#s", ""]
SHAPES = [(), (2,), (1, 2), (2, 1), (3, 2), (3, 1, 2)]


def passes(function, *arguments):
    try:
        function(*arguments)
    except TypeCheckError:
        return False
    return True


@pytest.mark.parametrize("first", PATTERNS)
def test_verdicts_equal_those_of_jaxtyping_with_beartype(first):
    for second in PATTERNS:

        def f(x: Float[Tensor, first], y: Float[Tensor, second]): ...

        ours, reference = sg.checked(f), jaxtyped(typechecker=beartype)(f)
        for x, y in itertools.product([zeros(*shape) for shape in SHAPES], repeat=2):
            with jaxtyped("context"):
                expected = isinstance(x, Float[Tensor, first]) and isinstance(y, Float[Tensor, second])
            assert passes(ours, x, y) == passes(ours, x, y) == expected, (second, x.shape, y.shape)
        assert passes(reference, x, y) == expected


def test_an_expression_may_use_names_that_come_later():
    @sg.checked
    def f(flat: Float[Tensor, "b*t"], x: Float[Tensor, "b t"]): ...

    f(zeros(6), zeros(2, 3))
    with pytest.raises(sg.ShapeError, match=r"b\*t is 6"):
        f(zeros(5), zeros(2, 3))


class Pair(NamedTuple):
    left: int
    right: int


class Sized(Protocol):
    def size(self) -> int: ...


Vector = Float[Tensor, "n"]
T = TypeVar("T")
Two = TypeAliasType("Two", tuple[T, T], type_params=(T,))


@pytest.mark.parametrize(
    ("hint", "good", "bad"),
    [
        (Vector | None, None, zeros(4)),
        (Optional["Vector"], zeros(3), 1.0),
        (Vector | Int[Tensor, "n n"], zeros(3, 3, dtype="int32"), zeros(3, 3)),
        (tuple[Vector, int], (zeros(3), 1), (zeros(4), 1)),
        (tuple[Vector, Vector], (zeros(3), zeros(3)), (zeros(3),)),
        (tuple[Vector, Vector] | None, (zeros(3), zeros(3)), [zeros(3), zeros(3)]),
        (tuple[Vector, Vector] | None, None, (zeros(3), None)),
        (list[tuple[Vector, Vector | None]], [(zeros(3), None)], [(zeros(3), zeros(4))]),
        (list[list[Vector]], [[zeros(3)]], [(zeros(3),)]),
        (tuple[int, ...], (1, 2), (1, "2")),
        (list[Float[Tensor, "t n"]], [zeros(1, 3), zeros(2, 3)], [zeros(1, 3), zeros(1, 4)]),
        (Sequence[Vector], (), zeros(3)),
        (dict[str, Vector], {"a": zeros(3)}, {"a": zeros(4)}),
        (Iterable[Vector], [zeros(3)], (zeros(3), zeros(4))),
        (Iterable[Vector], zeros(2, 3), zeros(2, 4)),
        (Iterable[Vector], {"a": zeros(3)}.values(), {zeros(4)}),
        (Iterable[str], {"a": 1}, {1: "a"}),
        (Collection[Vector], collections.deque([zeros(3)]), [zeros(4)]),
        (collections.deque[Vector], collections.deque([zeros(3)]), collections.deque([zeros(4)])),
        (
            collections.OrderedDict[str, Vector],
            collections.OrderedDict(a=zeros(3)),
            collections.OrderedDict(a=zeros(4)),
        ),
        (collections.defaultdict[str, int], collections.defaultdict(int, a=1), collections.defaultdict(int, a="1")),
        (Mapping[str, Vector], collections.ChainMap({"a": zeros(3)}), types.MappingProxyType({"a": zeros(4)})),
        (frozenset[int], frozenset([1]), frozenset("1")),
        (KeysView[str], {"a": 1}.keys(), {1: "a"}.keys()),
        (ValuesView[Vector], {1: zeros(3)}.values(), {1: zeros(4)}.values()),
        (ItemsView[int, Vector], {1: zeros(3)}.items(), {1: zeros(4)}.items()),
        (Two[Vector], (zeros(3), zeros(3)), (zeros(3), zeros(4))),
        (Two[Two[int]], ((1, 2), (3, 4)), ((1, 2), 3)),
        (Two, (1, "2"), (1,)),
        (Final[Vector], zeros(3), zeros(4)),
        (dataclasses.InitVar[Vector], zeros(3), zeros(4)),
        (Float64[np.ndarray, "n"], np.zeros(3), np.zeros(4)),
        (Shaped[Bool[Tensor, "n"], "2"], zeros(2, 3, dtype="bool"), zeros(2, 3)),
        (Literal["sum", "mean"], "sum", "max"),
        (Callable[[Vector], Vector], abs, 3),
        (Iterator[Vector], iter(()), []),
        (TypeVar("T", bound=Tensor), zeros(1), 1),
        (Pair, Pair(1, 2), (1, 2)),
        (Annotated[int, Is[lambda n: n > 0]], 1, 0),
        (int, np.int32(1), 1.0),
    ],
    ids=lambda value: type(value).__name__,
)
def test_each_kind_of_hint_admits_and_refuses(hint, good, bad):
    @sg.checked
    def f(value: hint, x: Vector): ...

    assert [passes(f, value, zeros(3)) for value in (good, bad, good, bad)] == [True, False, True, False]


def test_an_iterable_is_never_used_up_or_asked_to_load():
    class Loader(Sequence):
        __len__ = __getitem__ = None

    @sg.checked
    def first(rows: Iterable[Vector], unread: Sequence[Vector]):
        return next(rows)

    assert first((zeros(n) for n in (1, 2)), Loader()).shape == (1,)


def test_a_tensor_is_taken_for_a_tensor_before_it_is_taken_for_rows():
    @sg.checked
    def same(x: Iterable[Float[Tensor, "*s"]] | Float[Tensor, "*s"]) -> Float[Tensor, "*s"]:
        return x

    assert passes(same, zeros(2, 3))


TYPE_STATEMENTS = """
type Pair[T] = tuple[T, T]
type Cache = list[Pair[Vector]]
type Hidden = OnlyForTypeCheckers

@sg.checked
def f[V: Vector](pair: Pair[V], cache: Cache, hidden: Hidden): ...
"""


@pytest.mark.skipif(sys.version_info < (3, 12), reason="has no type statement")
def test_type_statements_are_read_as_plain_aliases_are():
    exec(TYPE_STATEMENTS, namespace := {"sg": sg, "Vector": Vector})
    good, bad = (zeros(3), zeros(3)), (zeros(3), zeros(4))
    verdicts = [passes(namespace["f"], pair, [item], 1) for pair, item in [(good, good), (bad, good), (good, bad)]]
    assert verdicts == [True, False, False]


@pytest.mark.skipif(sys.version_info < (3, 14), reason="older Pythons evaluate an annotation at once")
def test_a_name_for_type_checkers_hides_nothing_beside_it():
    @sg.checked
    def f(pair: tuple[Float[Tensor, "n"], Absent], later: Later, other: Absent[Vector] | None = None): ...

    class Later: ...

    assert [passes(f, (x, 1), Later(), 2) for x in (zeros(3), zeros(3, 3))] == [True, False]
    assert not passes(f, (zeros(3), 1), 1)


def test_a_hint_that_cannot_be_checked_admits_everything():
    @sg.checked
    def f(a: Sized, b: "not python", c: 3, mask: Vector = None):
        return a, b, c, mask

    assert f(1, 2, 4) == (1, 2, 4, None)


def test_every_kind_of_parameter_is_passed_on():
    def f(type: int, /, b: int = 2, *rest: Vector, Exception: int = 3, **more: Vector):
        return type, b, rest, Exception, more

    guarded, x = sg.checked(f), zeros(3)
    assert inspect.signature(guarded) == inspect.signature(f)
    assert guarded(1) == (1, 2, (), 3, {})
    assert guarded(1, 5, x, Exception=4, type=x) == (1, 5, (x,), 4, {"type": x})
    with pytest.raises(sg.ShapeError, match=r"rest\[1\]"):
        guarded(1, 5, x, zeros(3, 3))
    with pytest.raises(TypeError, match=r"f\(\) missing 1 required positional argument: 'type'"):
        guarded()


def test_a_decorator_underneath_gets_the_arguments_as_they_were_given():
    def f(x: Vector, n: int = 1): ...

    guarded = sg.checked(functools.wraps(f)(lambda *args, **kwargs: (len(args), list(kwargs))))
    assert guarded(x=zeros(3)) == (0, ["x"])
    assert not passes(guarded, zeros(3, 3))


def test_a_class_has_its_fields_and_methods_guarded():
    @sg.checked
    @dataclasses.dataclass
    class Batch:
        x: Float[Tensor, "b d"]
        y: Int[Tensor, "b"]
        tags: list[str] = dataclasses.field(default_factory=list)

        @property
        def first(self) -> Vector:
            return self.x

        @staticmethod
        def make(n: int) -> "Batch":
            return Batch(zeros(n, 1), zeros(n, dtype="int64"))

    assert not passes(Batch, zeros(2, 1), zeros(3, dtype="int64"))
    assert not passes(Batch.make, "2")
    assert not passes(getattr, Batch.make(2), "first")


def test_a_coroutines_annotation_is_not_held_against_the_coroutine_object():
    @sg.checked
    async def size(x: Vector) -> int:
        return x.shape[0]

    assert asyncio.run(size(zeros(3))) == 3


def test_a_guarded_function_keeps_its_name_and_is_guarded_once():
    assert (affine.__name__, affine.__doc__) == ("affine", "Return zeros.")
    assert sg.checked(affine) is affine


def test_the_memo_is_bounded():
    @sg.checked
    def f(x: Vector): ...

    for n in range(2 * MAX_REMEMBERED):
        f(zeros(n))
    assert len(f.__globals__["_sg_memo"]) <= MAX_REMEMBERED


def test_threads_keep_their_own_bindings():
    barrier, results = threading.Barrier(2, timeout=30), []

    @sg.checked
    def f(x: Vector):
        barrier.wait()
        results.append(isinstance(x, Vector))
        barrier.wait()

    threads = [threading.Thread(target=f, args=(zeros(n),)) for n in (1, 2)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results == [True, True]


def test_the_environment_turns_guards_off(monkeypatch):
    def f(x: Vector): ...

    monkeypatch.setenv("SHAPEGRAD_CHECKS", "0")
    assert sg.checked(f) is f
    assert sg.assert_shape(zeros(3), "4").shape == (3,)
