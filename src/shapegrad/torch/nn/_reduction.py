"""`torch.nn._reduction`: the two options that came before `reduction`."""


def get_enum(reduction: str) -> int:
    return ("none", "mean", "sum").index(reduction_of(None, None, reduction))


def legacy_get_string(size_average: bool | None, reduce: bool | None, emit_warning: bool = True) -> str:
    return reduction_of(size_average, reduce, "mean")


def reduction_of(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """Return the reduction, which the two older options decide if either is given."""
    if size_average is None and reduce is None:
        return "mean" if reduction == "elementwise_mean" else reduction
    if reduce is not None and not reduce:
        return "none"
    return "mean" if size_average is None or size_average else "sum"
