"""Tables as text and as HTML, and the figures in them."""

import html
from collections.abc import Sequence
from typing import Self


class Table(str):
    """Text with a table in it. A notebook shows it as HTML."""

    _html: str

    @classmethod
    def of(
        cls, header: Sequence[str], rows: Sequence[Sequence[str]], left: int, above: Sequence[str], below: Sequence[str]
    ) -> Self:
        """The first `left` columns are aligned left, and the others right. Lines stand `above` and `below`."""
        rows = [[*map(printable, row)] for row in rows]
        self = cls("\n".join([*map(printable, above), *_lines(header, rows, left), *below]))

        def row(tag: str, cells: Sequence[str]) -> str:
            styles = [f"text-align: {'left' if at < left else 'right'}; white-space: pre" for at in range(len(cells))]
            parts = [
                f'<{tag} style="{style}">{markup(cell)}</{tag}>' for style, cell in zip(styles, cells, strict=True)
            ]
            return f"<tr>{''.join(parts)}</tr>"

        body = "\n".join(row("td", cells) for cells in rows)
        grid = f"<table><thead>{row('th', header)}</thead><tbody>\n{body}\n</tbody></table>"
        before, after = ("".join(f"<div>{markup(line)}</div>" for line in lines) for lines in (above, below))
        self._html = before + grid + after
        return self

    def __repr__(self) -> str:
        return str.__str__(self)

    def _repr_html_(self) -> str:
        """The classes keep Jupyter from typesetting a name that has a `$`."""
        return f'<div class="tex2jax_ignore mathjax_ignore">{self._html}</div>'


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def markup(text: str) -> str:
    """Return text as it stands in HTML or XML."""
    return html.escape(printable(text))


def _lines(header: Sequence[str], rows: Sequence[Sequence[str]], left: int) -> list[str]:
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


def size(nbytes: int) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= scale:
            return f"{nbytes / scale:.1f} {unit}"
    return f"{nbytes} B"
