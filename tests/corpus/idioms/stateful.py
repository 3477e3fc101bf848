"""Objects whose shapes change over time, and the Python that surrounds a model."""

import argparse
import contextlib
import copy
import functools
import itertools
from abc import ABC, abstractmethod
from collections import defaultdict, deque, namedtuple
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import ClassVar, Generic, NamedTuple, TypedDict, TypeVar

import numpy as np
from jaxtyping import Bool, Float, Int

import shapegrad as sg
from shapegrad import Tensor, nn
from shapegrad.nn import functional as F

T = TypeVar("T")
WIDTH = 4
REGISTRY: dict[str, type[nn.Module]] = {}
Step = namedtuple("Step", "state action")


class CrossAttention(nn.Module):
    def __init__(self, dim: int, context_dim: int | None = None, heads: int = 2, head: int = 3) -> None:
        super().__init__()
        self.heads = heads
        self.q = nn.Linear(dim, heads * head)
        self.kv = nn.Linear(context_dim or dim, 2 * heads * head)
        self.out = nn.Linear(heads * head, dim) if not (heads == 1 and head == dim) else nn.Identity()

    def forward(
        self,
        x: Float[Tensor, "b t d"],
        context: Float[Tensor, "b s e"] | None = None,
        mask: Bool[Tensor, "b t s"] | None = None,
    ) -> Float[Tensor, "b t d"]:
        k, v = self.kv(x if context is None else context).chunk(2, -1)
        q, k, v = (each.unflatten(-1, (self.heads, -1)).transpose(1, 2) for each in (self.q(x), k, v))
        scores = q @ k.mT
        if mask is not None:
            scores = scores.masked_fill(mask[:, None], -1e9)
        return self.out((scores.softmax(-1) @ v).transpose(1, 2).flatten(2))


class Rotary(nn.Module):
    def __init__(self, dim: int, longest: int = 4) -> None:
        super().__init__()
        self.register_buffer("frequencies", 1.0 / 100 ** (sg.arange(0, dim, 2).float() / dim))
        self._extend(longest)

    def _extend(self, length: int) -> None:
        self.length = length
        angles = sg.outer(sg.arange(length).float(), self.frequencies)
        self.register_buffer("cos", sg.concat((angles, angles), axis=-1).cos(), persistent=False)

    def forward(self, x: Float[Tensor, "b t d"]) -> Float[Tensor, "b t d"]:
        if x.shape[1] > self.length:
            self._extend(x.shape[1])
        return x * self.cos[: x.shape[1]]


class Cached(nn.Module):
    def __init__(self, d: int, batch: int, longest: int) -> None:
        super().__init__()
        self.key = nn.Linear(d, d)
        self.keys = sg.zeros(batch, longest, d)
        self.grown: Tensor | None = None
        self.position = 0

    def forward(self, x: Float[Tensor, "b t d"], start: int) -> Float[Tensor, "b t s"]:
        b, t, _ = x.shape
        self.keys[:b, start : start + t] = self.key(x).detach()
        scores = x @ self.keys[:b, : start + t].mT
        if t > 1:
            scores = scores + sg.concat([sg.zeros(t, start), sg.triu(sg.ones(t, t), 1)], axis=1)
        return scores

    def grow(self, x: Float[Tensor, "b 1 d"]) -> Float[Tensor, "b 1 s"]:
        self.grown = x if self.grown is None else sg.concat([self.grown, x], axis=1)
        self.position += 1
        return x @ self.grown.mT + sg.zeros(self.position)


class Lazy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mean = sg.zeros(1)
        self.scale = sg.tensor(1.0)
        self.head = nn.Linear(1, 1)

    def fit(self, x: Float[Tensor, "n d"]) -> None:
        self.mean = 0.9 * self.mean + 0.1 * x.mean(axis=0)
        self.scale = self.scale * x.std(axis=0)
        self.head = nn.Linear(x.shape[1], 2)

    def forward(self, x: Float[Tensor, "n d"]) -> Float[Tensor, "n 2"]:
        return self.head((x - self.mean) / self.scale)

    def centre(self) -> Float[Tensor, "1 d"]:
        return self.scale.unsqueeze(0)


class Backbone(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body, self.fc = nn.Linear(3, width), nn.Linear(width, 1000)

    def forward(self, x: Float[Tensor, "b 3"]) -> Float[Tensor, "b classes"]:
        return self.fc(self.body(x))


class FineTuned(nn.Module):
    def __init__(self, backbone: Backbone, classes: int) -> None:
        super().__init__()
        width = backbone.fc.in_features
        backbone.fc = nn.Identity()
        self.backbone, self.head = backbone, nn.Linear(width, classes)
        self.trunk = nn.Sequential(*list(Backbone(width).children())[:-1])

    def forward(self, x: Float[Tensor, "b 3"]) -> Float[Tensor, "b k"]:
        return self.head(self.backbone(x) + self.trunk(x))


def with_new_head(model: nn.Module, classes: int) -> None:
    for name, child in list(model.named_children()):
        if name == "fc":
            setattr(model, name, nn.Linear(child.in_features, classes))


def replaced_by_a_helper(x: Float[Tensor, "b 3"]) -> Float[Tensor, "b 5"]:
    model = Backbone(4)
    with_new_head(model, 5)
    return model(x)


def used_after_surgery(model: Backbone, x: Float[Tensor, "b 3"], y: Float[Tensor, "b 5"]) -> Float[Tensor, ""]:
    return F.mse_loss(model(x), y)


class Base(nn.Module, ABC):
    factor: ClassVar[int] = 1

    def __init__(self, d: int) -> None:
        super().__init__()
        self.head = nn.Linear(d * self.factor, 2)

    @abstractmethod
    def pool(self, x: Tensor) -> Tensor: ...

    def prepare(self, x: Tensor) -> Tensor:
        return x

    def forward(self, x: Float[Tensor, "b t d"]) -> Float[Tensor, "b 2"]:
        return self.head(self.pool(self.prepare(x)))


def registered(cls: type[nn.Module]) -> type[nn.Module]:
    REGISTRY[cls.__name__] = cls
    return cls


@registered
class Both(Base):
    factor = 2

    def pool(self, x: Tensor) -> Tensor:
        return sg.concat([x[:, 0], x[:, -1]], axis=1)


class Auxiliary(nn.Module):
    def __init__(self, d: int) -> None:
        super().__init__()
        self.head = nn.Linear(d, 3)

    def forward(
        self, x: Float[Tensor, "b d"], y: Int[Tensor, "b"] | None = None, features: bool = False
    ) -> Float[Tensor, "..."]:
        if features:
            return x
        return self.head(x) if y is None else F.cross_entropy(self.head(x), y)


class Replay:
    def __init__(self, capacity: int, shape: tuple[int, ...]) -> None:
        self.states = sg.zeros(capacity, *shape)
        self.steps: deque[Step] = deque(maxlen=capacity)
        self.size = 0

    def add(self, state: Float[Tensor, "*shape"], action: int) -> None:
        self.states[self.size % len(self.states)] = state
        self.steps.append(Step(state, action))
        self.size += 1

    def sample(self, count: int) -> tuple[Float[Tensor, "n *shape"], Int[Tensor, "n"]]:
        index = np.random.randint(self.size, size=count)
        steps = Step(*zip(*[self.steps[i] for i in index]))
        return self.states[sg.from_numpy(index)] + sg.stack(steps.state), sg.tensor(steps.action)


class Queue(nn.Module):
    def __init__(self, d: int, length: int) -> None:
        super().__init__()
        self.register_buffer("queue", sg.randn(d, length))
        self.register_buffer("pointer", sg.zeros(1, dtype=sg.int64))

    @sg.no_grad()
    def forward(self, keys: Float[Tensor, "b d"]) -> Float[Tensor, "b k"]:
        at = int(self.pointer)
        self.queue[:, at : at + len(keys)] = keys.T
        self.pointer[0] = (at + len(keys)) % self.queue.shape[1]
        return keys @ self.queue


class Batch(TypedDict):
    x: Float[Tensor, "b d"]
    y: Int[Tensor, "b"]


class State(NamedTuple):
    h: Float[Tensor, "b h"]
    c: Float[Tensor, "b h"]


@dataclass
class Gaussian:
    mean: Float[Tensor, "*batch d"]
    scale: Float[Tensor, "*batch d"]

    def __getitem__(self, index: int) -> "Gaussian":
        return Gaussian(self.mean[index], self.scale[index])

    def entropy(self) -> Float[Tensor, "*batch"]:
        return self.scale.log().sum(axis=-1)


@dataclass
class Box(Generic[T]):
    value: T


def divergence(p: Gaussian, q: Gaussian) -> Float[Tensor, "*batch"]:
    return ((p.mean - q.mean) ** 2 / q.scale).sum(axis=-1)


def advance(state: State, x: Float[Tensor, "batch hidden"]) -> State:
    return state._replace(h=state.h + x, c=Box(state.c).value * x)


def batched(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    @functools.wraps(function)
    def wrapper(x: Tensor, *rest: Tensor) -> Tensor:
        return sg.stack([function(row, *rest) for row in x])

    return wrapper


@batched
def project(row: Float[Tensor, "d"], w: Float[Tensor, "d k"]) -> Float[Tensor, "k"]:
    return row @ w


def project_all(x: Float[Tensor, "b d"], w: Float[Tensor, "d k"]) -> Float[Tensor, "b k"]:
    return project(x, w)


def windows(x: Float[Tensor, "n d"], size: int) -> Iterator[Float[Tensor, "m d"]]:
    for start in range(0, len(x), size):
        yield x[start : start + size]


def counted(x: Float[Tensor, "b d"]) -> Float[Tensor, "b 3*d"]:
    parts: list[Tensor] = []
    add = parts.append
    list(map(add, [x, x]))
    seen = defaultdict(list)
    seen["a"].append(x)
    return sg.concat(parts + seen["a"], axis=1)


def consumed(x: Float[Tensor, "b d"]) -> Float[Tensor, "b"]:
    stages = iter([x, x.sum(axis=1)])
    next(stages)
    for last in stages:
        return last
    raise AssertionError


def hooked(model: Backbone, x: Float[Tensor, "b 3"]) -> Float[Tensor, "b w"]:
    store = {"out": sg.zeros(1)}
    handle = model.body.register_forward_hook(lambda module, args, out: store.update(out=out))
    model(x)
    handle.remove()
    return store["out"]


def through_callback(x: Float[Tensor, "b d"], each: Callable[[Callable[[], None]], None]) -> Float[Tensor, "n b d"]:
    rows = []
    total = sg.zeros(())

    def record() -> None:
        nonlocal total
        rows.append(x)
        total = total + x

    each(record)
    return sg.stack(rows) + total.mT.mT


@contextlib.contextmanager
def widened(settings: dict[str, int]) -> Iterator[None]:
    settings["width"] *= 2
    yield
    settings["width"] //= 2


def in_context(x: Float[Tensor, "b 8"]) -> Float[Tensor, "b 8"]:
    settings = {"width": 4}
    with widened(settings):
        return x + sg.zeros(settings["width"])


def set_width(width: int) -> None:
    global WIDTH
    WIDTH = width


def uses_global(x: Float[Tensor, "b 6"]) -> Float[Tensor, "b 6"]:
    return x + sg.zeros(WIDTH)


class Hyper:
    width = 4


def uses_class_attribute(x: Float[Tensor, "b 6"]) -> Float[Tensor, "b 6"]:
    return x + sg.zeros(Hyper.width)


def from_arguments(args: argparse.Namespace, extra: SimpleNamespace, x: Float[Tensor, "b d"]) -> Float[Tensor, "b k"]:
    layers = [nn.Linear(a, b) for a, b in itertools.pairwise([args.width, *extra.hidden])]
    return copy.deepcopy(nn.Sequential(*layers))(x)


def ragged_last_batch(model: Auxiliary, x: Float[Tensor, "n d"], y: Int[Tensor, "n"], size: int) -> float:
    total, order = 0.0, sg.randperm(len(x))
    for rows in order.split(size):
        loss = model(x[rows], y[rows])
        loss.backward()
        total += loss.item()
    return total


def checked_first(x: Float[Tensor, "b d"], w: Float[Tensor, "e k"]) -> Float[Tensor, "b k"]:
    if x.shape[1] != w.shape[0]:
        message = f"{x.shape} does not fit {w.shape}"
        raise ValueError(message)
    return x @ w


def require_same(*sizes: int) -> None:
    assert len(set(sizes)) == 1


def checked_by_all(x: Float[Tensor, "b d"], y: Float[Tensor, "c e"]) -> Float[Tensor, "b d"]:
    assert all(ours == theirs for ours, theirs in zip(x.shape, y.shape))
    return x + y


def checked_by_set(x: Float[Tensor, "b d"], y: Float[Tensor, "c d"]) -> Float[Tensor, "b d"]:
    require_same(len(x), len(y))
    return x + y


def one_or_all(x: Float[Tensor, "b d"], y: Float[Tensor, "c d"]) -> Float[Tensor, "b d"]:
    assert y.shape[0] in (1, x.shape[0])
    return x + y


def bounded(x: Float[Tensor, "b t"], y: Float[Tensor, "b s"]) -> Float[Tensor, "b u"]:
    n = min(x.shape[1], y.shape[1])
    return x[:, :n] * y[:, -n:]


if __name__ == "__main__":
    r = sg.randn
    CrossAttention(4)(r(2, 3, 4), mask=r(2, 3, 3) > 0), CrossAttention(4, 5)(r(2, 3, 4), r(2, 6, 5))
    Rotary(6)(r(2, 7, 6))
    cache = Cached(4, 3, 9)
    cache(r(2, 3, 4), 2), cache.grow(r(2, 1, 4)), cache.grow(r(2, 1, 4))
    lazy = Lazy()
    lazy.fit(r(5, 3)), lazy(r(4, 3)), lazy.centre()
    FineTuned(Backbone(4), 5)(r(2, 3)), replaced_by_a_helper(r(2, 3))
    operated = Backbone(4)
    operated.fc = nn.Linear(4, 5)
    used_after_surgery(operated, r(2, 3), r(2, 5))
    REGISTRY["Both"](4)(r(2, 3, 4))
    replay = Replay(5, (2, 3))
    replay.add(r(2, 3), 1), replay.sample(4), Queue(3, 8)(r(2, 3))
    normal = Gaussian(r(2, 3), r(2, 3).exp())
    normal[0].entropy(), divergence(normal, normal), advance(State(r(2, 3), r(2, 3)), r(2, 3))
    project_all(r(2, 3), r(3, 4)), list(windows(r(5, 2), 2)), counted(r(2, 3)), consumed(r(2, 3))
    hooked(Backbone(4), r(2, 3)), through_callback(r(2, 3), lambda call: call()), in_context(r(2, 8))
    set_width(6), uses_global(r(2, 6))
    Hyper.width = 6
    uses_class_attribute(r(2, 6))
    from_arguments(argparse.Namespace(width=3), SimpleNamespace(hidden=[4, 5]), r(2, 3))
    ragged_last_batch(Auxiliary(3), r(5, 3), sg.zeros(5, dtype=sg.int64), 2), checked_first(r(2, 3), r(3, 4))
    checked_by_all(r(2, 3), r(2, 3)), checked_by_set(r(2, 3), r(2, 3)), one_or_all(r(2, 3), r(1, 3))
    bounded(r(2, 3), r(2, 5))
