"""Small programs for the plugin's and the command's tests."""

import re

IMPORTS = "from jaxtyping import Float\nimport shapegrad as sg\nfrom shapegrad import Tensor\n"
SIGNATURE = 'def f(x: Float[Tensor, "b i"], w: Float[Tensor, "i o"]) -> Float[Tensor, "b o"]:\n'
RIGHT = f"{IMPORTS}{SIGNATURE}    return x @ w\n"
WRONG = f"{IMPORTS}{SIGNATURE}    return w @ x\n"
"""Its error is on line 5."""

COLUMN = f"""{IMPORTS}def g(column: Float[Tensor, "n 1"], y: Float[Tensor, "n"]) -> Tensor:
    return column - y
"""

_ACCENTED = "# café\n" + WRONG.replace('"b i"', '"b é"').replace('"i o"', '"é o"').replace("w @ x", '("é", w @ x)[1]')
SAVED_AS = {
    "plain": _ACCENTED.encode(),
    "bom": b"\xef\xbb\xbf" + _ACCENTED.encode(),
    "crlf": _ACCENTED.replace("\n", "\r\n").encode(),
    "bom_crlf": b"\xef\xbb\xbf" + _ACCENTED.replace("\n", "\r\n").encode(),
    "latin": _ACCENTED.replace("# café", "# -*- coding: latin-1 -*-").encode("latin-1"),
    "tabs": _ACCENTED.replace("    ", "\t").encode(),
    "form_feed": _ACCENTED.replace("# café", "\f# \u2028").encode(),
    "no_last_newline": _ACCENTED.rstrip().encode(),
    "modèle": _ACCENTED.encode(),
}
"""One program as different editors save it. Its error is on line 6."""


def errors(lines):
    """Return each error as `file:line [code]`."""
    found = (re.fullmatch(r"(.*?:\d+)(?::\d+)*: error: .*  (\[[\w-]+\])", line) for line in lines)
    return sorted(f"{match[1]} {match[2]}" for match in found if match)
