"""Runs the models on PyTorch, tuned, or on our dialect if that stands in for it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from benchmarks.real import models, workloads
from benchmarks.real.session import Runner


def _training(model: nn.Module, loss_of: Callable[..., Tensor], *, sparse: bool) -> Callable[..., Tensor]:
    if sparse:
        optimizer = torch.optim.SparseAdam(model.parameters(), workloads.LEARNING_RATE)
    else:
        optimizer = torch.optim.Adam(model.parameters(), workloads.LEARNING_RATE, fused=True)

    def step(*inputs: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = loss_of(*inputs)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def _inference(forward: Callable[..., Tensor], cache: list[Tensor] | None) -> Callable[..., Tensor]:
    def step(*inputs: Tensor) -> Tensor:
        with torch.inference_mode():
            results = forward(*inputs, *cache or ())
        if not isinstance(results, tuple):
            return results
        if cache is not None:
            cache[:] = results[1:]
        return results[0]

    return step


def runner(contender: str, workload: workloads.Workload, threads: int) -> Runner:
    if contender.startswith("torch"):
        torch.set_flush_denormal(True)  # before the threads start, since they inherit it
    torch.set_num_threads(threads)
    model = models.build(workload)
    channels_last = contender == "torch" and isinstance(workload, workloads.Images)
    if channels_last:
        model.to(memory_format=torch.channels_last)

    def prepare(arrays: workloads.Arrays) -> tuple[Tensor, ...]:
        tensors = map(torch.tensor, arrays)
        return tuple(x.to(memory_format=torch.channels_last) if channels_last else x for x in tensors)

    if workload.trains:
        loss_of = torch.compile(model, dynamic=bool(workload.steps)) if contender == "torch.compile" else model
        step = _training(model, loss_of, sparse=getattr(workload, "sparse", False))
        step = torch.compile(step) if contender == "compiled" else step
        return Runner(step, prepare, getattr(step, "profile", None))
    forward = torch.compile(model) if contender == "compiled" else model
    cache = [] if isinstance(workload, workloads.Decode) else None
    profile = _inference(lambda *inputs: forward.profile(*inputs), cache)
    return Runner(_inference(forward, cache), prepare, profile)
