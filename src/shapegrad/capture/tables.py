"""Tables as text and as HTML, and the figures in them."""

import html
from collections.abc import Sequence
from typing import TypeVar

Rows = Sequence[Sequence[str]]

_SHOWN_SHAPES = 3


class Table(str):
    """Text with a table in it. A notebook shows it as HTML."""

    _html: str

    def __repr__(self) -> str:
        return str.__str__(self)

    def _repr_html_(self) -> str:
        """The classes keep Jupyter from typesetting a name that has a `$`."""
        return f'<div class="tex2jax_ignore mathjax_ignore">{self._html}</div>'


_T = TypeVar("_T", bound=Table)


def table(
    kind: type[_T], above: Sequence[str], header: Sequence[str], rows: Rows, below: Sequence[str], *, left: int
) -> _T:
    """Return a table between lines of text. Its first `left` columns are aligned left, and the others right."""
    rows = [[*map(_printable, row)] for row in rows]
    text = kind("\n".join([*map(_printable, above), *_lines(header, rows, left), *below]))
    before, after = ("".join(f"<div>{markup(line)}</div>" for line in lines) for lines in (above, below))
    text._html = before + _grid(header, rows, left) + after
    return text


def _grid(header: Sequence[str], rows: Rows, left: int) -> str:
    styles = [f"text-align: {'left' if at < left else 'right'}; white-space: pre" for at in range(len(header))]

    def line(tag: str, cells: Sequence[str]) -> str:
        parts = [f'<{tag} style="{style}">{markup(cell)}</{tag}>' for style, cell in zip(styles, cells, strict=True)]
        return f"<tr>{''.join(parts)}</tr>\n"

    body = "".join(line("td", row) for row in rows)
    return f"<table><thead>{line('th', header)}</thead><tbody>{body}</tbody></table>"


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def markup(text: str) -> str:
    """Return text as it stands in HTML or XML."""
    return html.escape(_printable(text))


def _lines(header: Sequence[str], rows: Rows, left: int) -> list[str]:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]

    def line(cells: Sequence[str]) -> str:
        padded = [
            cell.ljust(width) if at < left else cell.rjust(width)
            for at, (cell, width) in enumerate(zip(cells, widths, strict=True))
        ]
        return "  ".join(padded).rstrip()

    return [line(header), line(["-" * width for width in widths]), *map(line, rows)]


def count(number: int) -> str:
    return f"{number:,}"


def shapes(listed: Sequence[Sequence[int]]) -> str:
    shown = ["x".join(map(str, shape)) or "()" for shape in listed[:_SHOWN_SHAPES]]
    return " ".join(shown) + (f" and {len(listed) - _SHOWN_SHAPES} more" if len(listed) > _SHOWN_SHAPES else "")


def size(nbytes: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= scale:
            return f"{nbytes / scale:.1f} {unit}"
    return f"{nbytes} B"
