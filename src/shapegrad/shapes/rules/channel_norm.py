"""Shape rules of batch and group normalisation. The input is (batch, channels, ...)."""

from shapegrad.shapes.dtypes import DType, widened
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.rules.windows import require_activation
from shapegrad.shapes.solver import Solver
from shapegrad.shapes.spec import Size, Spec, product


def batch_norm(
    sizes: Solver, x: Spec, weight: Spec, bias: Spec, *, eps: float, activation: str | None = None
) -> tuple[Spec, Spec, Spec]:
    """Gives the result, and each channel's mean and variance."""
    _require_options(eps, activation)
    dtype = _per_channel(sizes, x, weight, bias)
    # Left out for symbols, since code that is right for every real batch would fail on a batch of one.
    if sizes.is_equal(product((x.shape[0], *x.shape[2:])), 1):
        raise ShapeError("training needs more than one value for each channel", hint="call `eval()` for inference")
    statistic = Spec((x.shape[1],), widened(dtype))
    return Spec(x.shape, dtype), statistic, statistic


def batch_norm_inference(
    sizes: Solver,
    x: Spec,
    weight: Spec,
    bias: Spec,
    mean: Spec,
    var: Spec,
    *,
    eps: float,
    activation: str | None = None,
) -> Spec:
    _require_options(eps, activation)
    return Spec(x.shape, _per_channel(sizes, x, weight, bias, mean, var))


def group_norm(
    sizes: Solver, x: Spec, weight: Spec, bias: Spec, *, groups: Size, eps: float, activation: str | None = None
) -> tuple[Spec, Spec, Spec]:
    """Gives the result, and the mean and variance of each sample's groups."""
    _require_options(eps, activation)
    dtype = _per_channel(sizes, x, weight, bias)
    sizes.require_at_least(sizes.size(groups, "num_groups"), 1, "num_groups is too small")
    sizes.divide(x.shape[1], groups, "the channels do not split into the groups")
    statistic = Spec((x.shape[0], groups), widened(dtype))
    return Spec(x.shape, dtype), statistic, statistic


def norm_gradient(
    sizes: Solver,
    dy: Spec,
    x: Spec,
    weight: Spec,
    mean: Spec,
    var: Spec,
    bias: Spec | None = None,
    *,
    eps: float,
    activation: str | None = None,
) -> tuple[Spec, Spec, Spec]:
    """Gives the gradients of input, weight and bias. The statistics are (channels,) or (batch, groups).

    With `bias` and `activation`, `dy` is the gradient of the activation's result.
    """
    _require_options(eps, activation)
    _per_channel(sizes, x, weight, weight if bias is None else bias)
    dtype = sizes.promote(dy, x, weight)
    sizes.cast((mean, var), widened(dtype))
    statistics = x.shape[1:2] if mean.ndim < 2 else (x.shape[0], mean.shape[1])
    if mean.ndim >= 2:
        sizes.divide(x.shape[1], mean.shape[1], "the channels do not split into the groups")
    for given, wanted in ((dy.shape, x.shape), (mean.shape, statistics), (var.shape, statistics)):
        if len(given) != len(wanted):
            raise ShapeError("the gradient or the statistics do not belong to this input")
        for size, other in zip(given, wanted, strict=True):
            sizes.require_equal(size, other, "sizes of the input and of its gradient or statistics")
    return Spec(x.shape, dtype), Spec(weight.shape, dtype), Spec(weight.shape, dtype)


def update_statistics(
    sizes: Solver, running_mean: Spec, running_var: Spec, mean: Spec, var: Spec, momentum: Spec, *, count: Size
) -> tuple[()]:
    """Moves the running statistics towards those of `count` values."""
    for statistic in (running_mean, running_var, var):
        _require_vector(sizes, statistic, mean.shape[0])
        sizes.require_kind(statistic.dtype, ("float",), "a running statistic")
    if momentum.ndim != 0:
        raise ShapeError("momentum must be one number")
    sizes.cast((mean, var, momentum), widened(running_mean.dtype))
    return ()


def _require_options(eps: float, activation: str | None) -> None:
    require_activation(activation)
    if isinstance(eps, float | int) and not eps >= 0:
        raise ValueError(f"eps must not be negative, and is {eps}")


def _per_channel(sizes: Solver, x: Spec, *vectors: Spec) -> DType:
    if x.ndim < 2:
        raise ShapeError("the input must be (batch, channels, ...)", f"it has {x.ndim} axes")
    sizes.require_kind(x.dtype, ("float",))
    for vector in vectors:
        _require_vector(sizes, vector, x.shape[1])
        sizes.require_kind(vector.dtype, ("float", "int"), "a weight, bias or statistic")
    return sizes.promote(x, *vectors)


def _require_vector(sizes: Solver, vector: Spec, channels: Size) -> None:
    if vector.ndim != 1:
        raise ShapeError(f"weight, bias and statistics must have 1 axis, not {vector.ndim}")
    sizes.require_equal(channels, vector.shape[0], "channels of the input and of the norm", (1, 0))
