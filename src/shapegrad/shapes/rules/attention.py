"""Rules for scaled dot-product attention."""

from shapegrad.shapes import dtypes
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.rules.dropout import require_probability
from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Shape, Spec


def attention(
    sizes: Solver,
    query: Spec,
    key: Spec,
    value: Spec,
    *extras: Spec,
    masked: bool,
    causal: bool,
    scale: float | None,
    dropout: float,
    grouped: bool,
) -> Spec:
    """`extras` are the mask if `masked`, then a random key if there is dropout."""
    least = 3 if grouped else 2
    if min(query.ndim, key.ndim, value.ndim) < least:
        raise ShapeError(f"the query, key and value need at least {least} axes")
    require_probability(dropout, "dropout_p")
    sizes.require_equal(query.shape[-1], key.shape[-1], "head sizes of the query and the key", (-1, -1))
    sources = sizes.require_equal(key.shape[-2], value.shape[-2], "lengths of the key and the value", (-2, -2))
    batch = _batch(sizes, query, key, value, grouped)
    dtype = sizes.promote(query, key, value)
    sizes.require_kind(dtype, ("float",))
    if masked:
        mask = extras[0]
        sizes.require_kind(mask.dtype, ("bool", "float"), "the mask")
        sizes.require_broadcast_to(mask.shape, (*batch, query.shape[-2], sources), "the mask")
        if dtypes.kind(mask.dtype) == "float":
            sizes.cast((mask,), dtype)
    return Spec((*batch, query.shape[-2], value.shape[-1]), dtype)


def attention_gradient(
    sizes: Solver,
    gradient: Spec,
    query: Spec,
    key: Spec,
    value: Spec,
    *extras: Spec,
    grouped: bool,
    of_scores: bool,
    **options: object,
) -> tuple[Spec, ...]:
    """The gradients of the query, key and value, and of the scores if asked. Broadcast axes are not yet summed."""
    batch = gradient.shape[:-2]
    shared = (*batch[:-1], key.shape[-3]) if grouped else batch
    shapes = [(*batch, *query.shape[-2:]), (*shared, *key.shape[-2:]), (*shared, *value.shape[-2:])]
    if of_scores:
        shapes.append((*batch, query.shape[-2], key.shape[-2]))
    return tuple(Spec(shape, gradient.dtype) for shape in shapes)


def _batch(sizes: Solver, query: Spec, key: Spec, value: Spec, grouped: bool) -> Shape:
    if not grouped:
        return sizes.broadcast((*query.shape[:-2], 1, 1), (*key.shape[:-2], 1, 1), (*value.shape[:-2], 1, 1))[:-2]
    heads = sizes.require_equal(key.shape[-3], value.shape[-3], "heads of the key and the value", (-3, -3))
    sizes.divide(query.shape[-3], heads, "the key's heads do not divide the query's")
    outer = sizes.broadcast(*((*spec.shape[:-3], 1, 1, 1) for spec in (query, key, value)))
    return (*outer[:-3], query.shape[-3])
