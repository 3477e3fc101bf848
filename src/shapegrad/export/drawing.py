"""A dataflow as SVG: one node in each row, with lanes at the left for the edges that skip rows."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from shapegrad.capture.tables import markup
from shapegrad.export.dataflow import Dataflow, Node

_LETTER, _BOX, _ROW, _LANE, _MARGIN = 7.3, 34, 62, 12, 12
"""In pixels: the width of a letter, the height of a box and of its row, and the space for a lane and around all."""
_SHOWN_OPS = 4
_FILLS = {"input": "#dff0d8", "output": "#dff0d8", "layer": "#dbe9f6", "ops": "#f2f2f2"}
_INK, _SHAPES = "#222", "#0b5394"


def drawing(flow: Dataflow) -> str:
    """The background is part of the picture, so that it reads on a dark page too."""
    titles = [*map(_title, flow.nodes)]
    steps = {start: ", ".join(shapes) for (start, end), shapes in flow.edges.items() if end == start + 1}
    lanes = _lanes(ends for ends in flow.edges if ends[1] > ends[0] + 1)
    departures: dict[int, dict[str, None]] = {}
    for ends in lanes:
        departures.setdefault(ends[0], {}).update(dict.fromkeys(flow.edges[ends]))
    skips = {start: ", ".join(shapes) for start, shapes in departures.items()}

    first_lane = _MARGIN + _LANE * max(lanes.values(), default=0)
    left, box = first_lane + _width(skips.values()) + _MARGIN * bool(skips), _width(titles) + 2 * _MARGIN
    middle = left + box // 2
    width = max(left + box, middle + _MARGIN + _width(steps.values()), _MARGIN + _width([flow.caveat])) + _MARGIN
    height = _top(len(titles) - 1) + _BOX + _MARGIN + 2 * _MARGIN * bool(flow.caveat)

    def parts() -> Iterator[str]:
        for row, (node, title) in enumerate(zip(flow.nodes, titles, strict=True)):
            top = _top(row)
            yield f'<rect x="{left}" y="{top}" width="{box}" height="{_BOX}" rx="6" fill="{_FILLS[node.kind]}"/>'
            yield _text(middle, top + 21, title, _INK, "middle")
            if row in steps:
                yield f'<path d="M{middle} {top + _BOX}V{top + _ROW}m-4 -7l4 7l4 -7" fill="none" stroke="{_INK}"/>'
                yield _text(middle + _MARGIN, top + _BOX + 18, steps[row], _SHAPES, "start")
            if row in skips:
                yield _text(left - 4, top + 25, skips[row], _SHAPES, "end")
        for (start, end), lane in lanes.items():
            way = f"M{left} {_top(start) + 30}H{first_lane - _LANE * lane}V{_top(end) + 7}H{left}m-7 -4l7 4l-7 4"
            yield f'<path d="{way}" fill="none" stroke="{_INK}"/>'
        if flow.caveat:
            yield _text(_MARGIN, height - _MARGIN, flow.caveat, _INK, "start")

    size = f'width="{width}" height="{height}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="monospace" font-size="12">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts(), "</svg>"])


def _title(node: Node) -> str:
    words = [*dict.fromkeys(node.words)]
    return ", ".join(words[:_SHOWN_OPS]) + ", ..." * (len(words) > _SHOWN_OPS)


def _lanes(edges: Iterable[tuple[int, int]]) -> dict[tuple[int, int], int]:
    """Give each edge the innermost lane that is free, the short ones first. Those from one node may share one."""
    lanes: dict[tuple[int, int], int] = {}
    for start, end in sorted(edges, key=lambda ends: ends[1] - ends[0]):
        taken = {lane for (first, last), lane in lanes.items() if first != start and first < end and start < last}
        lanes[start, end] = min(set(range(len(taken) + 1)) - taken)
    return lanes


def _top(row: int) -> int:
    return _MARGIN + row * _ROW


def _width(texts: Iterable[str]) -> int:
    return round(_LETTER * max(map(len, texts), default=0))


def _text(x: int, y: int, text: str, colour: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" fill="{colour}" text-anchor="{anchor}">{markup(text)}</text>'
