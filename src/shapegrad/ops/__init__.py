"""The ops, one file per family. The names listed here are those of the top level: `sg.sum`, `sg.concat`, ..."""

from shapegrad.ops.activation import erf, relu, sigmoid, tanh
from shapegrad.ops.assembling import (
    atleast_1d,
    atleast_2d,
    block_diag,
    cartesian_prod,
    column_stack,
    hstack,
    rot90,
    tensor_split,
    vstack,
)
from shapegrad.ops.conversion import astype, conj, imag, real, view_as_complex
from shapegrad.ops.conversion import copy as clone
from shapegrad.ops.conversion import from_parts as complex
from shapegrad.ops.creation import (
    arange,
    empty,
    empty_like,
    eye,
    full,
    full_like,
    linspace,
    logspace,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from shapegrad.ops.decompositions import logdet, slogdet
from shapegrad.ops.elementwise import (
    abs,
    add,
    addcdiv,
    addcmul,
    clip,
    divide,
    exp,
    exp2,
    expm1,
    lerp,
    log,
    log1p,
    log2,
    log10,
    masked_fill,
    maximum,
    minimum,
    multiply,
    negative,
    positive,
    pow,
    reciprocal,
    rsqrt,
    sign,
    sqrt,
    square,
    subtract,
)
from shapegrad.ops.gathering import (
    gather,
    index_add,
    index_copy,
    index_select,
    masked_scatter,
    masked_select,
    scatter,
    scatter_add,
    scatter_reduce,
    take,
    take_along_axis,
    take_along_dim,
    unravel_index,
)
from shapegrad.ops.inspection import (
    asarray,
    can_cast,
    e,
    finfo,
    iinfo,
    inf,
    is_tensor,
    isdtype,
    nan,
    newaxis,
    pi,
    result_type,
)
from shapegrad.ops.logic import (
    allclose,
    bitwise_and,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    equal,
    greater,
    greater_equal,
    isclose,
    isfinite,
    isinf,
    isnan,
    isneginf,
    isposinf,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    not_equal,
    signbit,
)
from shapegrad.ops.manipulation import (
    broadcast_arrays,
    broadcast_shapes,
    broadcast_to,
    chunk,
    concat,
    expand_dims,
    flatten,
    matrix_transpose,
    moveaxis,
    narrow,
    permute_dims,
    reshape,
    split,
    squeeze,
    stack,
    transpose,
    unflatten,
    unstack,
    view_as_real,
)
from shapegrad.ops.matmul import fused_matmul, matmul
from shapegrad.ops.patterns import (
    diag,
    diag_embed,
    diagonal,
    flip,
    meshgrid,
    pad,
    repeat,
    roll,
    tile,
    tril,
    tril_indices,
    triu,
    triu_indices,
)
from shapegrad.ops.products import addmm, cross, dot, einsum, kron, outer, tensordot, trace, vecdot
from shapegrad.ops.random import (
    Generator,
    bernoulli,
    binomial,
    manual_seed,
    multinomial,
    normal,
    poisson,
    rand,
    rand_like,
    randint,
    randint_like,
    randn,
    randn_like,
    randperm,
)
from shapegrad.ops.reduction import all, any, argmax, argmin, count_nonzero, max, mean, min, sum
from shapegrad.ops.rounding import (
    ceil,
    copysign,
    div,
    floor,
    floor_divide,
    fmod,
    frac,
    nan_to_num,
    nextafter,
    remainder,
    round,
    trunc,
)
from shapegrad.ops.scanning import cummax, cummin, cumulative_prod, cumulative_sum, diff, logcumsumexp
from shapegrad.ops.searching import (
    argsort,
    argwhere,
    bincount,
    bucketize,
    isin,
    kthvalue,
    nonzero,
    searchsorted,
    sort,
    topk,
    unique_all,
    unique_consecutive,
    unique_counts,
    unique_inverse,
    unique_values,
    where,
)
from shapegrad.ops.shorthands import is_complex, is_floating_point, numel, ravel, sub
from shapegrad.ops.softmax import log_softmax, softmax
from shapegrad.ops.solving import cholesky_solve, det, inv
from shapegrad.ops.special import digamma, erfc, erfinv, lgamma, logit, xlogy
from shapegrad.ops.spectrogram import hamming_window, hann_window, stft
from shapegrad.ops.statistics import (
    cdist,
    corrcoef,
    cov,
    logaddexp,
    logsumexp,
    median,
    mode,
    nanmean,
    nansum,
    norm,
    prod,
    quantile,
    std,
    std_mean,
    var,
    var_mean,
)
from shapegrad.ops.trigonometry import (
    acos,
    acosh,
    angle,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cos,
    cosh,
    deg2rad,
    hypot,
    polar,
    rad2deg,
    sin,
    sinc,
    sinh,
    tan,
)

# PyTorch's names for the same functions.
clamp = clip
cat = concat
unsqueeze = expand_dims
bmm = matmul
repeat_interleave = repeat
unique = unique_values
cumsum = cumulative_sum
cumprod = cumulative_prod
as_tensor = asarray
permute = permute_dims
unbind = unstack
mm = matmul
baddbmm = addmm
mul = multiply
concatenate = concat
amax = max
amin = min
eq = equal
ne = not_equal
lt = less
le = less_equal
gt = greater
ge = greater_equal
neg = negative
bitwise_not = bitwise_invert
movedim = moveaxis
swapaxes = transpose
index_fill = index_copy
mv = matmul
inverse = inv

__all__ = [
    "Generator", "abs", "acos", "acosh", "add", "addcdiv", "addcmul", "addmm", "all", "allclose", "amax", "amin",
    "angle", "any", "arange", "argmax", "argmin", "argsort", "argwhere", "as_tensor", "asarray", "asin", "asinh",
    "astype", "atan", "atan2", "atanh", "atleast_1d", "atleast_2d", "baddbmm", "bernoulli", "bincount", "binomial",
    "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift",
    "bitwise_xor", "block_diag", "bmm", "broadcast_arrays", "broadcast_shapes", "broadcast_to", "bucketize", "can_cast",
    "cartesian_prod", "cat", "cdist", "ceil", "cholesky_solve", "chunk", "clamp", "clip", "clone", "column_stack",
    "complex", "concat", "concatenate", "conj", "copysign", "corrcoef", "cos", "cosh", "count_nonzero", "cov", "cross",
    "cummax", "cummin", "cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "deg2rad", "det", "diag",
    "diag_embed", "diagonal", "diff", "digamma", "div", "divide", "dot", "e", "einsum", "empty", "empty_like", "eq",
    "equal", "erf", "erfc", "erfinv", "exp", "exp2", "expand_dims", "expm1", "eye", "finfo", "flatten", "flip", "floor",
    "floor_divide", "fmod", "frac", "full", "full_like", "fused_matmul", "gather", "ge", "greater", "greater_equal",
    "gt", "hamming_window", "hann_window", "hstack", "hypot", "iinfo", "imag", "index_add", "index_copy", "index_fill",
    "index_select", "inf", "inverse", "is_complex", "is_floating_point", "is_tensor", "isclose", "isdtype", "isfinite",
    "isin", "isinf", "isnan", "isneginf", "isposinf", "kron", "kthvalue", "le", "lerp", "less", "less_equal", "lgamma",
    "linspace", "log", "log1p", "log2", "log10", "log_softmax", "logaddexp", "logcumsumexp", "logdet", "logical_and",
    "logical_not", "logical_or", "logical_xor", "logit", "logspace", "logsumexp", "lt", "manual_seed", "masked_fill",
    "masked_scatter", "masked_select", "matmul", "matrix_transpose", "max", "maximum", "mean", "median", "meshgrid",
    "min", "minimum", "mm", "mode", "moveaxis", "movedim", "mul", "multinomial", "multiply", "mv", "nan", "nan_to_num",
    "nanmean", "nansum", "narrow", "ne", "neg", "negative", "newaxis", "nextafter", "nonzero", "norm", "normal",
    "not_equal", "numel", "ones", "ones_like", "outer", "pad", "permute", "permute_dims", "pi", "poisson", "polar",
    "positive", "pow", "prod", "quantile", "rad2deg", "rand", "rand_like", "randint", "randint_like", "randn",
    "randn_like", "randperm", "ravel", "real", "reciprocal", "relu", "remainder", "repeat", "repeat_interleave",
    "reshape", "result_type", "roll", "rot90", "round", "rsqrt", "scatter", "scatter_add", "scatter_reduce",
    "searchsorted", "sigmoid", "sign", "signbit", "sin", "sinc", "sinh", "slogdet", "softmax", "sort", "split", "sqrt",
    "square", "squeeze", "stack", "std", "std_mean", "stft", "sub", "subtract", "sum", "swapaxes", "take",
    "take_along_axis", "take_along_dim", "tan", "tanh", "tensor_split", "tensordot", "tile", "topk", "trace",
    "transpose", "tril", "tril_indices", "triu", "triu_indices", "trunc", "unbind", "unflatten", "unique", "unique_all",
    "unique_consecutive", "unique_counts", "unique_inverse", "unique_values", "unravel_index", "unsqueeze", "unstack",
    "var", "var_mean", "vecdot", "view_as_complex", "view_as_real", "vstack", "where", "xlogy", "zeros", "zeros_like",
]  # fmt: skip
