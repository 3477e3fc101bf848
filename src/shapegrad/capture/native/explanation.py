"""The text of `explain()` and `profile()`, for a program of the C core."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from shapegrad.backends.native.view import View
from shapegrad.capture.native.lowering import Lowered, Stage
from shapegrad.capture.native.packing import PackedProgram
from shapegrad.capture.native.schedule import Call
from shapegrad.capture.tables import Table, count, shapes, size, table
from shapegrad.graph.ir import Graph


def explain(name: str, graph: Graph, lowered: Lowered, profiles: Sequence[tuple[Lowered, list[int]]]) -> str:
    """`profiles` holds the nanoseconds of each of a program's steps, for some replays."""
    schedule, program, stages, _ = lowered
    samples = [times for each, times in profiles if each is lowered]
    stages = [stage for stage in stages if stage.steps]
    rows = [
        [_title(stage), *map(_shapes, (stage.call.inputs, stage.call.outputs)), count(_flops(stage.call))]
        for stage in stages
    ]
    header, total = ["Step", "Reads", "Gives", "FLOPs"], sum(_flops(stage.call) for stage in stages)
    ops = sum(not op.is_view for op in graph.ops)
    lines = [f"{name}: {ops} ops in {len(stages)} steps, {count(total)} FLOPs"]
    if samples:
        times = [min(sum(sample[step] for step in stage.steps) for sample in samples) for stage in stages]
        header += ["µs", "GFLOP/s"]
        for row, stage, time in zip(rows, stages, times, strict=True):
            row += [f"{time / 1e3:.1f}", f"{_flops(stage.call) / max(time, 1):.1f}"]
        lines[0] += f", {sum(times) / 1e3:,.1f} µs"
    parts = {
        "arena": program.arena_bytes,
        "results and gradients": sum(view.buffer.nbytes for view in schedule.outputs),
        "state and constants": sum(array.nbytes for array in (*schedule.state.values(), *schedule.constants.values())),
    }
    if isinstance(program, PackedProgram):
        parts["packed weights"] = program.packed_bytes
    shares = ", ".join(f"{part} {size(nbytes)}" for part, nbytes in parts.items())
    return table(Table, lines, header, rows, [f"Peak memory: {size(sum(parts.values()))} ({shares})"], left=3)


def _shapes(views: Sequence[View]) -> str:
    return shapes([view.shape for view in views])


def _flops(call: Call) -> int:
    return sum(map(_flops, call.members)) if call.members else call.flops()


def _title(stage: Stage) -> str:
    names = [name for member in stage.call.members or (stage.call,) for name in _names(member)]
    runs = [(name, len(list(run))) for name, run in groupby(names)]
    title = " + ".join(name if times == 1 else f"{times} {name}" for name, times in runs)
    return f"{title} (Python callback)" if stage.in_python else title


def _names(call: Call) -> list[str]:
    has_norm = call.name in ("conv", "conv_max_pool") and "eps" in call.arguments
    has_bias = call.name in ("matmul", "conv") and len(call.inputs) > 2 + 4 * has_norm
    return [
        call.name,
        *["bias"] * has_bias,
        *["batch_norm"] * has_norm,
        *filter(None, [call.arguments.get("activation")]),
    ]
