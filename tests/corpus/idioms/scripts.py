"""Top-level code with concrete sizes, as notebooks and training scripts have it."""

import math
import random
import sys
from dataclasses import asdict, dataclass, replace

import numpy as np
from jaxtyping import Float, Int

import shapegrad as sg
from shapegrad import Tensor, nn, optim
from shapegrad.data import Batches
from shapegrad.nn import functional as F

text = "to be or not to be, that is the question" * 3
chars = sorted(set(text))
index = {c: i for i, c in enumerate(chars)}
data = sg.tensor([index[c] for c in text])
BLOCK, WIDTH = 4, 6
DEBUG = "--debug" in sys.argv
if DEBUG:
    WIDTH = 2


@dataclass
class Settings:
    vocab: int = 0
    width: int = 8
    classes: int = 1


settings = Settings()
settings.vocab = len(chars)


class Model(nn.Module):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.embed = nn.Embedding(settings.vocab, settings.width)
        self.head = nn.Linear(BLOCK * settings.width, settings.vocab)

    def forward(self, ids: Int[Tensor, "b t"]) -> Float[Tensor, "b v"]:
        return self.head(self.embed(ids).flatten(1))


X, Y = [], []
context = [0] * BLOCK
for code in data.tolist():
    X.append(context)
    Y.append(code)
    context = context[1:] + [code]
X, Y = sg.tensor(X), sg.tensor(Y)
split = int(0.8 * len(X))
model = Model(Settings(**asdict(replace(settings, width=WIDTH))))
optimizer = optim.SGD(model.parameters(), lr=0.1)
history = []
for step in range(3):
    rows = sg.randint(0, split, (5,))
    loss = F.cross_entropy(model(X[:split][rows]), Y[:split][rows])
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    history += [loss.item()] * 2
smooth = sg.tensor(history).view(-1, 2).mean(1)

for x, y in Batches(X, Y, batch_size=7):
    right = (model(x).argmax(1) == y).sum()

window = sg.zeros(1, BLOCK, dtype=sg.int64)
written = []
while True:
    following = model(window).softmax(-1).argmax(-1, keepdims=True)
    window = sg.concat([window[:, 1:], following], axis=1)
    written.append(following.item())
    if len(written) > 3 or written[-1] == 0:
        break

w = sg.randn(3, 1, requires_grad=True)
features = sg.from_numpy(np.ones((10, 3), "float32"))
targets = sg.ones(10)
for _ in range(2):
    error = (features @ w).squeeze() - targets
    (error**2).mean().backward()
    with sg.no_grad():
        w -= 0.1 * w.grad
    w.grad = None

sizes = [3, 5, 2]
sizes.reverse()
sizes.insert(1, 4)
params = [sg.randn(a, b) for a, b in zip(sizes, sizes[1:])]
h = sg.randn(7, 2)
for p in params:
    h = h @ p
assert h.shape == (7, 3)

kind = random.choice(["wide", "deep"])
if kind == "wide":
    net, width = nn.Linear(3, 9), 9
else:
    net, width = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 5)), 5
out = net(h) @ sg.ones(width)

for n, layer in ((2, nn.Linear(2, 2)), (3, nn.Linear(3, 3))):
    layer(sg.ones(n))
for name, shape in {"vector": (3,), "matrix": (3, 3)}.items():
    t = sg.ones(shape)
    t = t.T @ t if name == "matrix" else t[None] @ t

side = math.isqrt(49)
picture = sg.arange(49).reshape(side, -1)[::2, ::-1]
grid = sg.stack(sg.meshgrid(sg.linspace(-1, 1, 5), sg.arange(0, 1, 0.25), indexing="ij"), axis=-1).reshape(20, 2)
steps = sg.arange(0.1, 0.4, 0.1) * sg.ones(4)


class Fraction:
    def __init__(self, top: int, bottom: int) -> None:
        if bottom == 0:
            raise ZeroDivisionError
        self.value = top / bottom


try:
    Fraction(1, 0)
except ZeroDivisionError:
    pass
try:
    sg.ones(2) + sg.ones(3)
except sg.ShapeError:
    pass


def fails(action) -> bool:
    try:
        action()
    except ValueError:
        return True
    return False


assert fails(lambda: sg.ones(2) @ sg.ones(3))

state = None
for chunk in sg.randn(10, 2, 3).split(4):
    state = chunk.sum(0) if state is None else state + chunk.mean(0)

best, best_score = sg.zeros(0), -math.inf
for candidate in sg.randn(4, 3):
    if (score := candidate.sum().item()) > best_score:
        best, best_score = candidate, score
best @ sg.ones(3)

previous = sg.zeros(1)
for turn in range(50):
    current = sg.ones(2, 3)
    if turn > 0:
        current = current - previous.T.T[:, :3]
    previous = current

frozen = nn.Linear(3, 2)
frozen.weight = nn.Parameter(sg.concat([frozen.weight, sg.zeros(1, 3)]).detach())
frozen.bias, frozen.out_features = None, 3
frozen(h) + h

tower = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 9))
tower[-1] = nn.Linear(4, 2)
tower.append(nn.Linear(2, 6))
tower(h) @ sg.ones(6), tower[:2](h) @ sg.ones(4)
del tower[3]
tower(h) @ sg.ones(2)

counts = sg.zeros(len(chars), len(chars), dtype=sg.int64)
for a, b in zip(text, text[1:]):
    counts[index[a], index[b]] += 1
table = (counts + 1).float()
table /= table.sum(1, keepdims=True)
hot = F.one_hot(data, len(chars)).float() @ table
hot[sg.arange(len(data)), data].log().mean()
