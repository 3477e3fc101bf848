"""Turns the paths of a model into one ONNX model."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace

import onnx
from onnx import helper

from shapegrad.export.axes import Axes
from shapegrad.export.errors import CannotVary, ExportError, Unsupported
from shapegrad.export.paths import branches
from shapegrad.export.rules import RULES
from shapegrad.export.rules.indexing import positions_of, select, written
from shapegrad.export.sizes import Formulas, Size, fixed
from shapegrad.export.tracing import Path
from shapegrad.export.writer import Value, Writer, element_type
from shapegrad.formulas.environment import leaves
from shapegrad.graph import ir
from shapegrad.graph.functional import Functional
from shapegrad.shapes.dtypes import widened
from shapegrad.shapes.symbolic.sizes import UndecidedError

Groups = Sequence[Sequence[Path]]


def translate(
    name: str, axes: Axes, groups: Groups, parameters: Mapping[int, str], *, is_complete: bool = True
) -> onnx.ModelProto:
    """`parameters` names arrays by their `id`. Unless `is_complete`, the file fails at sizes that are on no path."""
    writer, first = Writer(), groups[0][0]
    labels: dict[Size, str] = {}
    inputs, described = _inputs(writer, axes), []
    for position, (each, value) in enumerate(zip(axes.inputs, inputs, strict=True)):
        dimensions: list[int | str] = []
        for axis, (label, size) in enumerate(zip(each.labels, value.shape, strict=True)):
            found = {group[0].inputs[position].shape[axis] for group in groups}
            size = found.pop() if len(found) == 1 and label in axes.guessed else size
            dimensions.append(size if isinstance(size, int) else str(label))
            labels.setdefault(size, str(label))
        described.append(helper.make_tensor_value_info(value.name, element_type(value.dtype), dimensions))
    names = [writer.fresh_name(result.name, numbered=False) for result in first.results]
    values = _Branches(writer, inputs, parameters).results(groups, is_complete=is_complete)

    outputs = []
    for position, (label, value, result) in enumerate(zip(names, values, first.results, strict=True)):
        writer.nodes.append(helper.make_node("Identity", [value.name], [label]))
        dimensions = []
        for axis, sizes in enumerate(zip(*(group[0].graph.outputs[position].shape for group in groups), strict=True)):
            title = (result.axes and result.axes[axis].kind != "fixed" and result.axes[axis].text) or f"{label}_{axis}"
            if len(set(sizes)) > 1:
                dimensions.append(title)
            else:
                dimensions.append(sizes[0] if isinstance(sizes[0], int) else labels.setdefault(sizes[0], title))
        outputs.append(helper.make_tensor_value_info(label, element_type(value.dtype), dimensions))
    return writer.model(name, described, outputs)


def rehearse(axes: Axes, path: Path) -> None:
    """Raise what translating `path` and its conditions would."""
    writer = Writer()
    _Branches(writer, _inputs(writer, axes), {}).results([[path]], is_complete=not branches(path))


def _inputs(writer: Writer, axes: Axes) -> list[Value]:
    return [
        Value(writer, writer.fresh_name(each.name, numbered=False), each.example.dtype.name, each.shape(axes.terms()))
        for each in axes.inputs
    ]


class _Branches:
    def __init__(self, writer: Writer, inputs: Sequence[Value], parameters: Mapping[int, str]) -> None:
        self._writer, self._inputs, self._parameters = writer, inputs, parameters
        self._axes = {size: (value, axis) for value in inputs[::-1] for axis, size in enumerate(value.shape)}

    def results(self, groups: Groups, *, is_complete: bool = True) -> list[Value]:
        writer, (first, *others) = self._writer, groups
        if not is_complete:
            self._inputs = self._checked([path for group in groups for path in group])
        if not others:
            writer.formulas = Formulas(writer, first[0].graph.environment, self._axes)
            return _Translation(writer, first[0], self._inputs, self._parameters).results()
        sides = [writer.subgraph(functools.partial(self.results, each)) for each in ([first], others)]
        outputs = first[0].graph.outputs
        results = writer.several("If", len(outputs), self._holds(first), then_branch=sides[0], else_branch=sides[1])
        return [replace(value, dtype=output.dtype) for value, output in zip(results, outputs, strict=True)]

    def _holds(self, paths: Sequence[Path]) -> Value:
        """Return whether the sizes are on one of `paths`."""
        options = []
        for path in paths:
            formulas = Formulas(self._writer, path.graph.environment, self._axes)
            tests = list(map(formulas.holds, branches(path))) or [self._writer.scalar(True, "bool")]
            options.append(functools.reduce(operator.and_, tests))
        return functools.reduce(operator.or_, options)

    def _checked(self, paths: Sequence[Path]) -> list[Value]:
        """Return the inputs, by way of a node that fails at other sizes, and whose name says which are meant."""
        zero = self._writer.vector([0]).op("Gather", (~self._holds(paths)).cast("int64"))
        spelled = " or ".join(
            " and ".join(str(each) for each in branches(path) if each.kind != "nonempty") for path in paths
        )
        self._writer.nodes[-1].name = f"requires {spelled}"
        return [
            replace(each.op("Reshape", each.op("Shape") + zero, allowzero=1), shape=each.shape) for each in self._inputs
        ]


def _widened(value: Value) -> Value:
    return value.cast(widened(value.dtype))


class _Translation(Functional[Value]):
    def __init__(self, writer: Writer, path: Path, inputs: Sequence[Value], parameters: Mapping[int, str]) -> None:
        super().__init__()
        self._writer, self._graph, self._parameters = writer, path.graph, parameters
        for node, value in zip(path.inputs, inputs, strict=True):
            self.define(node, self._typed(node, value))

    def results(self) -> list[Value]:
        for op in self._graph.ops:
            self._add(op)
        return list(map(self.read, self._graph.outputs))

    def _typed(self, node: ir.Value, value: Value) -> Value:
        return Value(self._writer, value.cast(node.dtype).name, node.dtype, node.shape)

    def viewed(self, op: ir.Op) -> Value:
        return self._typed(op.outputs[0], self._apply(op))

    def fetched(self, node: ir.Value, /) -> Value:
        graph = self._graph
        if node in graph.numbers:
            return self._typed(node, self._writer.vector(leaves(graph.numbers[node]), node.dtype).reshape(node.shape))
        if (array := graph.state.get(node, graph.constants.get(node))) is None:
            op = next(op for op in graph.ops if node in op.outputs)
            raise ExportError(f"export_onnx: the second result of `{op.name}` at {op.line} has no ONNX form")
        return self._typed(node, self._writer.constant(array, self._parameters.get(id(array))))

    def _add(self, op: ir.Op) -> None:
        try:
            if any(node.dtype.startswith("complex") for node in (*op.inputs, *op.outputs)):
                raise Unsupported("on complex numbers")
            if op.name in ("assign", "assign_at"):
                self._write(op)
            elif op.name not in RULES:
                raise Unsupported
            elif op.is_view:
                self.read(op.outputs[0])
            else:
                self.define(op.outputs[0], self._typed(op.outputs[0], self._apply(op)))
        except Unsupported as detail:
            subject = f"`{op.name}` {detail}".rstrip()
            raise ExportError(f"export_onnx: cannot export {subject}, at {op.line}") from None
        except CannotVary as error:
            raise CannotVary(error.term, str(error) or f"ONNX takes a constant in `{op.name}`, at {op.line}") from None

    def _apply(self, op: ir.Op, source: Value | None = None) -> Value:
        inputs = list(map(self.read, op.inputs)) if source is None else [source]
        result = Value(self._writer, "", op.outputs[0].dtype, op.outputs[0].shape)
        # Runtimes hardly compute in bfloat16, and no operator takes float16 beside float32.
        dtypes = {value.dtype for value in (result, *inputs)}
        if source is None and op.name != "astype" and ("bfloat16" in dtypes or {"float16", "float32"} <= dtypes):
            inputs = list(map(_widened, inputs))
            result = replace(result, dtype=widened(result.dtype))
        try:
            return replace(RULES[op.name](result, *inputs, **op.arguments), shape=result.shape)
        except (UndecidedError, TypeError):  # The rule took a polynomial for a number, as it may an axis or a slope.
            fixed([*op.arguments.values()])
            raise

    def _write(self, op: ir.Op) -> None:
        root, steps = op.inputs[0].root, op.inputs[0].views()
        if root in self._graph.state:
            raise Unsupported("to a tensor that outlives the call")
        whole, value, *tensors = map(self.read, (root, *op.inputs[1:]))
        if whole.dtype == "bfloat16":
            whole, value = _widened(whole), _widened(value)
        if not steps and not tensors:
            same = value.shape == whole.shape
            result = value if same else value.op("Expand", whole.op("Shape")).op("Reshape", whole.op("Shape"))
        else:
            positions = positions_of(whole)
            for step in steps:
                positions = self._apply(step, positions)
            if tensors:
                positions = select(positions, positions.ndim, tensors, op.arguments["key"])
            result = written(whole, positions, value)
        self.define(root, self._typed(root, result))
