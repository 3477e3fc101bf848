# fmt: off
"""PyTorch code, which the checker reads through the dialect."""
import contextlib

import einops
import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from einops.layers.torch import Rearrange
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.autograd import Function, Variable
from torch.cuda.amp import GradScaler, autocast
from torch.nn.modules.utils import _pair
from torch.nn.parallel import DistributedDataParallel

import shapegrad as sg


def methods(x: Float[Tensor, "b n d"], i: Int[Tensor, "k"], m: Bool[Tensor, "b n"]) -> None:  # proved
    y = x.view(x.size(0), -1)  # is (b, d*n)
    y = x.max(1)[0]  # is (b, d)
    y = x.max(dim=1, keepdim=True).indices  # is (b, 1, d)
    y = x.sum(axis=-1, keepdims=True).squeeze(-1)  # is (b, n)
    y = x.repeat(2, 1, 1)  # is (2*b, n, d)
    y = x[0, :, i]  # is (n, k)
    y = x.masked_fill(m[..., None], 0).std(1).sort()[1]  # is (b, d)
    y = torch.meshgrid(i, x[0, 0])[0]  # is (k, d)
    y = torch.zeros(x.shape[1:].numel(), device=x.device)  # is (d*n,)
    y = torch.FloatTensor(x.size()).normal_().mean(dim=0)  # is (n, d)
    y = einops.rearrange(x, "b n d -> b (n d)").min(1)[0]  # is (b,)
    y = Variable(x).type(torch.cuda.FloatTensor).clamp_(min=0).flatten(start_dim=1)  # is (b, d*n)


def slips(x: Float[Tensor, "b n d"], w: Float[Tensor, "d d"]) -> None:
    torch.bmm(x, w)  # error: bmm: the operands must have 3 and 3 axes
    x.repeat(2, 1)  # error: 2 counts are too few
    x.size(3)  # error: out of range
    x.mean(dim=1) @ x  # error: matmul
    w + w.max(1)  # error: not a tuple of them
    nn.Linear(3, 3)(nn.LSTM(2, 3)(torch.ones(5, 2)))  # error: not a tuple of them
    rows, columns = x.size()  # error: cannot unpack (b, n, d) into 2 sizes


def a_loss(x: Float[Tensor, "b 1"], y: Float[Tensor, "b"]) -> None:
    F.mse_loss(x.squeeze(1), y)
    F.l1_loss(y, y.mean())
    F.mse_loss(x, y)  # error: shape-broadcast


class Value(nn.Module):
    def __init__(self, outputs: int = 1):
        super().__init__()
        self.head = nn.Linear(4, outputs)

    def forward(self, x: Float[Tensor, "b 4"]) -> Float[Tensor, "b"]:  # unchecked: unknown
        return self.head(x.squeeze(0)).squeeze(-1)


class Net(nn.Module):
    def __init__(self, width: int, kernel: int = 3):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, width, _pair(3), padding=1), nn.ReLU(inplace=True), Rearrange("b c h w -> b (h w) c"))
        self.head = nn.Linear(width, 10, device="cuda")
        self.register_buffer("scale", torch.ones(width))
        for each in self.modules():
            if isinstance(each, nn.Linear):
                nn.init.zeros_(each.bias)

    @autocast(enabled=False)
    def forward(self, x: Float[Tensor, "b 3 h w"]) -> Float[Tensor, "b 10"]:  # proved
        rows = self.head.weight.size(0)
        return self.head(self.body(x).max(1)[0] * self.scale).view(-1, rows)

    @torch.no_grad()
    def wrong(self, x: Float[Tensor, "b 3 h w"]) -> Float[Tensor, "b 10"]:
        return self.head(self.body(x))  # error: has shape (b, h*w, 10)


def on_a_gpu(x: Float[Tensor, "b 3 h w"], labels: Int[Tensor, "b"], device: torch.device) -> Float[Tensor, ""]:  # proved
    dist.init_process_group("nccl")
    model = DistributedDataParallel(torch.compile(Net(8).cuda()), device_ids=[dist.get_rank()])
    optimizer, scaler = torch.optim.AdamW(model.parameters(), fused=True), GradScaler()
    with torch.autocast("cuda", dtype=torch.bfloat16) if torch.cuda.is_available() else contextlib.nullcontext():
        loss = F.cross_entropy(model(x.to(device, torch.bfloat16, non_blocking=True)), labels.pin_memory().to(device))
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    dist.all_reduce(loss)
    return loss.cpu()


def only_on_a_gpu(x: Float[Tensor, "b 4"]) -> None:
    if x.is_cuda and torch.cuda.is_available():
        x @ torch.ones(3, 2, device="cuda")  # error: inner sizes differ


def lacking(x: Float[Tensor, "b d"]) -> Float[Tensor, "b"]:  # unchecked: the PyTorch dialect lacks `torch.frexp`
    return torch.frexp(x)[0] @ x


def unsupported_option(x: Float[Tensor, "b d"]) -> Float[Tensor, "b b"]:  # unchecked: `torch.cov(...)` raises
    return torch.cov(x, fweights=x[0])


class Scale(Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_for_backward(x)
        return x.sum(dim=1) * factor


def custom(x: Float[Tensor, "b d"]) -> Float[Tensor, "b d"]:  # proved
    y = Scale.apply(x, 2)  # is (b,)
    return torch.autograd.grad(y.sum(), x, create_graph=True)[0]


def mapped(x: Float[Tensor, "b d"]) -> Float[Tensor, "b"]:  # proved
    return torch.vmap(lambda row: row.max(dim=0)[0])(x)


def both_kinds(x: Float[Tensor, "b d"], z: Float[sg.Tensor, "b d"]) -> None:
    y = z.max(1)  # is (b,)
    y = (z + x).max(1)[1]  # is (b,)
    y = sg.relu(x).max(1)[0]  # is (b,)
    y = torch.as_tensor(z).max(1)[0]  # is (b,)


def a_shape_changed_in_place(x: Float[Tensor, "b d"]) -> None:
    y = x.unsqueeze_(0)  # is (1, b, d)
    y = x + 1  # is ?


class Settings(dict):
    __getattr__ = dict.__getitem__


class Plain(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.first, self.second = nn.Linear(config.width, 5), nn.Linear(4, config["width"])
        self.drop = nn.Dropout(config.rate)

    def forward(self, x):
        for layer in self.children() if self.training else ():
            x = layer(x)
        return x


def rows_and_columns(x):
    size = x.size()
    rows, columns = size
    return size[2]


def examples():
    rows_and_columns(torch.rand(2, 3))  # error: index 2 is out of range for 2 items


def more_examples():
    rows_and_columns(torch.rand(2, 3, 4))  # error: 3 items are unpacked into 2 names


Plain(Settings(width=3, rate=0.1))(torch.rand(2, 3))  # error: inner sizes differ


def a_refused_argument():
    Plain(Settings(width=3, rate=3))  # error: must be between 0 and 1


def from_data(x: Float[Tensor, "3 4"]) -> None:
    y = torch.tensor([x[0, :1], x[1, :1]])  # is (2,)
    y = x.new_tensor([x[0, :1], x[1, :1]])  # is (2,)
    y = torch.tensor([np.zeros(1), np.zeros(1)])  # is (2, 1)
    y = np.abs(x).transpose(0, 1) @ x
