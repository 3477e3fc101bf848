"""Takes the pattern of an `EinMix` layer apart. The checker calls this as the layer does."""

import re
import string

from shapegrad.shapes.errors import ShapeError

_WORD = re.compile(r"\.\.\.|\w+")


def mixing(pattern: str, weight_shape: str, bias_shape: str | None, given: tuple[str, ...]) -> tuple[object, ...]:
    """Return the steps of a mixing, and the axes that they need the sizes of.

    These are: the einops pattern that splits the input's groups, with its axes among `given`; the einsum with the
    weight; the pattern that joins the result's groups; the weight's axes; those of them that are summed over; and the
    bias's axes, with `None` for each that it is broadcast along.
    """
    if pattern.count("->") != 1:
        raise ShapeError(f'EinMix: "{pattern}" must hold one `->`')
    before, after = (side.strip() for side in pattern.split("->"))
    left, right = ([word for word in _WORD.findall(side) if word != "1"] for side in (before, after))
    weight, bias = weight_shape.split(), (bias_shape or "").split()
    shared = right[right.index("...") + 1 :] if "..." in right else right
    complaints = {
        "is no name of an axis": [word for word in (*left, *right) if word[0].isdigit()]
        + [word for word in (*weight, *bias) if not word.isidentifier()],
        "stands twice": [word for words in (left, right, weight, bias) for word in words if words.count(word) > 1],
        "needs its size, as a keyword": [word for word in (*weight, *bias) if word not in given],
        "of the result is in neither the input nor the weight": [word for word in right if word not in left + weight],
        "of the weight is in neither the input nor the result": [word for word in weight if word not in left + right],
        "of the bias must be in the result, after any `...`": [word for word in bias if word not in shared],
        "is not in the pattern": [word for word in given if word not in left + right],
    }
    for complaint, words in complaints.items():
        if words:
            raise ShapeError(f"EinMix: `{words[0]}` {complaint}")
    letters = dict(zip(dict.fromkeys([*left, *right]), string.ascii_letters, strict=False)) | {"...": "..."}
    inputs, weights, result = ("".join(letters[word] for word in words) for words in (left, weight, right))
    return (
        f"{before} -> {' '.join(left)}",
        tuple(word for word in left if word in given),
        f"{inputs},{weights}->{result}",
        f"{' '.join(right)} -> {after}",
        tuple(weight),
        tuple(word for word in weight if word not in right),
        tuple(word if word in bias else None for word in shared),
    )
