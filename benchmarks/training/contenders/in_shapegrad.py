"""The workloads as a user of shapegrad writes them, annotated and with the guards on."""

from jaxtyping import Float, Int

import shapegrad as sg
from benchmarks.training import workloads
from benchmarks.training.contenders import Trainer
from shapegrad import Tensor, nn, optim
from shapegrad.nn import functional as F


class MLP(nn.Module):
    def __init__(self, config: workloads.MLP) -> None:
        super().__init__()
        layers = [layer for sizes in config.layers for layer in (nn.Linear(*sizes), nn.ReLU())]
        self.layers = nn.Sequential(*layers[:-1])

    def forward(self, x: Float[Tensor, "b features"]) -> Float[Tensor, "b classes"]:
        return self.layers(x)


def _stage(convolutions: list[tuple[int, int]]) -> nn.Module:
    layers = [layer for sizes in convolutions for layer in (nn.Conv2d(*sizes, 3, padding=1), nn.ReLU())]
    return nn.Sequential(*layers, nn.MaxPool2d(2))


class CNN(nn.Module):
    def __init__(self, config: workloads.CNN) -> None:
        super().__init__()
        self.stages = nn.Sequential(*map(_stage, config.stages))
        self.hidden = nn.Linear(config.features, config.width)
        self.head = nn.Linear(config.width, config.classes)

    def forward(self, x: Float[Tensor, "b c h w"]) -> Float[Tensor, "b classes"]:
        return self.head(F.relu(self.hidden(self.stages(x).flatten(1))))


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.project = nn.Linear(width, width)
        self.mlp_norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 4 * width)
        self.contract = nn.Linear(4 * width, width)

    def forward(self, x: Float[Tensor, "b t c"]) -> Float[Tensor, "b t c"]:
        b, t, c = x.shape
        parts = self.qkv(self.attention_norm(x)).split(c, 2)
        q, k, v = (part.reshape(b, t, self.heads, c // self.heads).transpose(1, 2) for part in parts)
        y = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.project(y.transpose(1, 2).reshape(b, t, c))
        return x + self.contract(F.gelu(self.expand(self.mlp_norm(x))))


class GPT(nn.Module):
    def __init__(self, config: workloads.GPT) -> None:
        super().__init__()
        self.tokens = nn.Embedding(config.vocabulary, config.width)
        self.positions = nn.Embedding(config.context, config.width)
        self.blocks = nn.Sequential(*(Block(config.width, config.heads) for _ in range(config.depth)))
        self.norm = nn.LayerNorm(config.width)
        self.head = nn.Linear(config.width, config.vocabulary)

    def forward(self, tokens: Int[Tensor, "b t"]) -> Float[Tensor, "b t vocabulary"]:
        x = self.tokens(tokens) + self.positions(sg.arange(tokens.shape[1]))
        return self.head(self.norm(self.blocks(x)))


def trainer(contender: str, workload: workloads.Workload, threads: int) -> Trainer:
    sg.set_num_threads(threads)
    model = {workloads.MLP: MLP, workloads.CNN: CNN, workloads.GPT: GPT}[type(workload)](workload)
    model.load_state_dict({name: sg.from_numpy(array) for name, array in workloads.initial_weights(workload).items()})
    optimizer = optim.Adam(model.parameters(), lr=workloads.LEARNING_RATE)

    def step(x: Tensor, y: Tensor) -> Tensor:
        optimizer.zero_grad()
        logits = model(x)
        if logits.ndim == 3:
            logits, y = logits.reshape(-1, logits.shape[-1]), y.reshape(-1)
        loss = F.cross_entropy(logits, y)
        loss.backward()
        optimizer.step()
        return loss

    batches = [(sg.tensor(x), sg.tensor(y)) for x, y in workloads.batches(workload)]
    if contender == "xla:cpu":
        import jax

        jax.config.update("jax_cpu_enable_async_dispatch", threads > 1)  # as for the model in JAX
        return Trainer(sg.compile(step, device=contender), batches, Tensor.item)
    return Trainer(sg.compile(step) if contender == "compiled" else step, batches)


def recorded_add() -> Trainer:
    return Trainer(lambda x, y: x + y, [(sg.ones(8).requires_grad_(), sg.ones(8).requires_grad_())])
