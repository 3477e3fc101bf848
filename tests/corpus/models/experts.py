"""Mixtures of experts: sparse routing by boolean masks, and a dense mixture with stacked weights."""

from dataclasses import dataclass, field

from jaxtyping import Float

import shapegrad as sg
from shapegrad import Tensor, nn
from shapegrad.nn import functional as F


@dataclass(frozen=True, kw_only=True)
class RouterConfig:
    experts: int
    top_k: int = 2


@dataclass
class Config:
    d_model: int
    d_ff: int = 0
    router: RouterConfig = field(default_factory=lambda: RouterConfig(experts=8))

    def __post_init__(self) -> None:
        if not self.d_ff:
            self.d_ff = 4 * self.d_model


class Expert(nn.Module):
    def __init__(self, cfg: Config) -> None:
        super().__init__()
        self.gate_up = nn.Linear(cfg.d_model, 2 * cfg.d_ff)
        self.down = nn.Linear(cfg.d_ff, cfg.d_model)

    def forward(self, x: Float[Tensor, "*tokens d"]) -> Float[Tensor, "*tokens d"]:
        gate, up = self.gate_up(x).chunk(2, axis=-1)
        return self.down(F.silu(gate) * up)


class SparseMoE(nn.Module):
    def __init__(self, cfg: Config) -> None:
        super().__init__()
        self.cfg = cfg
        self.gate = nn.Linear(cfg.d_model, cfg.router.experts, bias=False)
        self.experts = nn.ModuleList([Expert(cfg) for _ in range(cfg.router.experts)])
        self.shared = Expert(cfg)

    def forward(self, x: Float[Tensor, "b t d"]) -> tuple[Float[Tensor, "b t d"], Float[Tensor, ""]]:
        shape = x.shape
        flat = x.reshape(-1, shape[-1])
        probs = self.gate(flat).softmax(-1)
        weights, chosen = sg.topk(probs, self.cfg.router.top_k, axis=-1)
        weights = weights / weights.sum(axis=-1, keepdims=True)
        out = sg.zeros_like(flat)
        for index, expert in enumerate(self.experts):
            hit = chosen == index
            mask = hit.any(axis=-1)
            if not mask.any():
                continue
            share = (weights * hit).sum(axis=-1)
            out[mask] += share[mask].unsqueeze(-1) * expert(flat[mask])
        load = F.one_hot(chosen, self.cfg.router.experts).float().sum(axis=1).mean(axis=0)
        balance = self.cfg.router.experts * (load * probs.mean(axis=0)).sum()
        return out.reshape(*shape) + self.shared(x), balance


class DenseMoE(nn.Module):
    def __init__(self, cfg: Config) -> None:
        super().__init__()
        count = cfg.router.experts
        self.router = nn.Parameter(sg.randn(cfg.d_model, count))
        self.w_in = nn.Parameter(sg.randn(count, cfg.d_model, cfg.d_ff))
        self.b_in = nn.Parameter(sg.zeros(count, 1, cfg.d_ff))
        self.w_out = nn.Parameter(sg.randn(count, cfg.d_ff, cfg.d_model))

    def forward(self, x: Float[Tensor, "n d"]) -> Float[Tensor, "n d"]:
        gates: Float[Tensor, "n e"] = F.softmax(x @ self.router, axis=1)
        hidden: Float[Tensor, "e n f"] = F.gelu(x @ self.w_in + self.b_in)
        outputs = hidden @ self.w_out
        return sg.einsum("ne,end->nd", gates, outputs)


def ensemble(experts: list[Expert], gates: Float[Tensor, "n e"], x: Float[Tensor, "n d"]) -> Float[Tensor, "n d"]:
    stacked = sg.stack([expert(x) for expert in experts], axis=-1)
    return (stacked * gates.unsqueeze(1)).sum(axis=-1)


if __name__ == "__main__":
    config = Config(d_model=11, d_ff=13, router=RouterConfig(experts=7, top_k=2))
    SparseMoE(config)(sg.randn(3, 5, 11))[1].backward()
    DenseMoE(Config(11))(sg.randn(5, 11))
    ensemble([Expert(config) for _ in range(3)], sg.rand(5, 3), sg.randn(5, 11))
