"""Tensor's operators and methods. To a type checker this class is its base, and at run time it is copied in."""

from shapegrad.autograd import engine, hooks
from shapegrad.core import numpy_dispatch, spelling
from shapegrad.core.members import add_methods, read_only
from shapegrad.core.tensor import Tensor
from shapegrad.ops import (
    activation,
    assembling,
    assignment,
    conversion,
    decompositions,
    elementwise,
    gathering,
    in_place_methods,
    indexing,
    logic,
    manipulation,
    operators,
    patterns,
    products,
    random,
    reduction,
    rounding,
    scanning,
    searching,
    shorthands,
    solving,
    special,
    statistics,
    trigonometry,
)
from shapegrad.ops.assignment import in_place
from shapegrad.ops.matmul import matmul as _matmul
from shapegrad.ops.softmax import log_softmax as _log_softmax
from shapegrad.ops.softmax import softmax as _softmax


class TensorMethods:
    __slots__ = ()

    T = read_only(manipulation.reverse_axes)
    mT = read_only(manipulation.matrix_transpose)
    mH = read_only(manipulation.adjoint)
    real = read_only(conversion.real)
    imag = read_only(conversion.imag)
    device = read_only(shorthands.device)
    nbytes = read_only(shorthands.nbytes)

    # Operators
    __add__ = elementwise.add
    __sub__ = elementwise.subtract
    __mul__ = elementwise.multiply
    __truediv__ = elementwise.divide
    __pow__ = elementwise.pow
    __neg__ = elementwise.negative
    __pos__ = elementwise.positive
    __abs__ = elementwise.abs
    __floordiv__ = rounding.floor_divide
    __mod__ = rounding.remainder
    __divmod__ = operators.divide_with_remainder
    __matmul__ = _matmul
    __lt__ = logic.less
    __le__ = logic.less_equal
    __gt__ = logic.greater
    __ge__ = logic.greater_equal
    __and__ = logic.bitwise_and
    __or__ = logic.bitwise_or
    __xor__ = logic.bitwise_xor
    __rand__ = logic.bitwise_and
    __ror__ = logic.bitwise_or
    __rxor__ = logic.bitwise_xor
    __invert__ = logic.bitwise_invert
    __lshift__ = logic.bitwise_left_shift
    __rshift__ = logic.bitwise_right_shift
    __eq__ = operators.equals  # type: ignore[assignment]
    __ne__ = operators.differs  # type: ignore[assignment]
    __radd__ = operators.reflected_add
    __rsub__ = operators.reflected_subtract
    __rmul__ = operators.reflected_multiply
    __rtruediv__ = operators.reflected_divide
    __rpow__ = operators.reflected_pow
    __rfloordiv__ = operators.reflected_floor_divide
    __rmod__ = operators.reflected_remainder
    __rlshift__ = operators.reflected_left_shift
    __rrshift__ = operators.reflected_right_shift
    __rmatmul__ = operators.reflected_matmul
    __iter__ = operators.iterate
    __contains__ = operators.contains
    __array_namespace__ = shorthands.array_namespace
    __getitem__ = indexing.getitem
    __setitem__ = assignment.setitem

    # Gradients
    backward = engine.backward
    retain_grad = hooks.retain_grad
    register_hook = hooks.register_hook

    # Dtypes, copies and memory
    astype = conversion.astype
    clone = conversion.copy
    conj = conversion.conj
    to = shorthands.to
    type_as = shorthands.type_as
    to_device = shorthands.to_device
    cpu = shorthands.cpu
    to_dense = shorthands.to_dense
    contiguous = shorthands.contiguous
    is_contiguous = shorthands.is_contiguous
    numel = shorthands.numel
    nelement = shorthands.numel
    dim = shorthands.dim
    ndimension = shorthands.dim
    element_size = shorthands.element_size
    is_floating_point = shorthands.is_floating_point
    is_complex = shorthands.is_complex
    new_full = shorthands.new_full
    new_zeros = shorthands.new_zeros
    new_empty = shorthands.new_zeros
    new_ones = shorthands.new_ones
    new_tensor = shorthands.new_tensor
    bool = shorthands.to_bool
    int = shorthands.to_int32
    long = shorthands.to_int64
    half = shorthands.to_float16
    bfloat16 = shorthands.to_bfloat16
    float = shorthands.to_float32
    double = shorthands.to_float64
    type = shorthands.to_dtype

    # Shapes
    reshape = manipulation.reshape_to
    view = manipulation.view
    flatten = manipulation.flatten
    ravel = shorthands.ravel
    unflatten = manipulation.unflatten
    squeeze = manipulation.squeeze
    unsqueeze = manipulation.expand_dims
    transpose = manipulation.transpose
    swapaxes = manipulation.transpose
    t = manipulation.reverse_axes
    moveaxis = manipulation.moveaxis
    movedim = manipulation.moveaxis
    expand = manipulation.expand
    broadcast_to = manipulation.broadcast_to
    split = manipulation.split
    chunk = manipulation.chunk
    tensor_split = assembling.tensor_split
    unbind = manipulation.unstack
    narrow = manipulation.narrow
    permute = shorthands.permute
    reshape_as = shorthands.reshape_as
    view_as = shorthands.view_as
    expand_as = shorthands.expand_as
    sum_to_size = shorthands.sum_to_size
    flip = shorthands.flip
    roll = patterns.roll
    rot90 = assembling.rot90
    repeat_interleave = patterns.repeat
    tril = patterns.tril
    triu = patterns.triu
    diagonal = patterns.diagonal
    diag = patterns.diag
    diag_embed = patterns.diag_embed
    unfold = patterns.unfold
    tile = shorthands.tile
    select = shorthands.select

    # On each element
    add = shorthands.add
    sub = shorthands.sub
    mul = elementwise.multiply
    div = rounding.div
    pow = elementwise.pow
    neg = elementwise.negative
    abs = elementwise.abs
    sign = elementwise.sign
    square = elementwise.square
    sqrt = elementwise.sqrt
    rsqrt = elementwise.rsqrt
    reciprocal = elementwise.reciprocal
    exp = elementwise.exp
    exp2 = elementwise.exp2
    expm1 = elementwise.expm1
    log = elementwise.log
    log1p = elementwise.log1p
    log2 = elementwise.log2
    log10 = elementwise.log10
    maximum = elementwise.maximum
    minimum = elementwise.minimum
    clip = elementwise.clip
    clamp = elementwise.clip
    clamp_min = shorthands.clamp_min
    clamp_max = shorthands.clamp_max
    masked_fill = elementwise.masked_fill
    lerp = elementwise.lerp
    addcmul = elementwise.addcmul
    addcdiv = elementwise.addcdiv
    where = shorthands.where
    floor = rounding.floor
    ceil = rounding.ceil
    round = rounding.round
    trunc = rounding.trunc
    floor_divide = rounding.floor_divide
    frac = rounding.frac
    remainder = rounding.remainder
    fmod = rounding.fmod
    nan_to_num = rounding.nan_to_num
    sin = trigonometry.sin
    cos = trigonometry.cos
    tan = trigonometry.tan
    sinh = trigonometry.sinh
    cosh = trigonometry.cosh
    asin = trigonometry.asin
    acos = trigonometry.acos
    atan = trigonometry.atan
    atan2 = trigonometry.atan2
    asinh = trigonometry.asinh
    acosh = trigonometry.acosh
    atanh = trigonometry.atanh
    angle = trigonometry.angle
    deg2rad = trigonometry.deg2rad
    rad2deg = trigonometry.rad2deg
    sinc = trigonometry.sinc
    relu = activation.relu
    sigmoid = activation.sigmoid
    tanh = activation.tanh
    erf = activation.erf
    erfc = special.erfc
    erfinv = special.erfinv
    lgamma = special.lgamma
    digamma = special.digamma
    logit = special.logit
    eq = logic.equal
    ne = logic.not_equal
    lt = logic.less
    le = logic.less_equal
    gt = logic.greater
    ge = logic.greater_equal
    isnan = logic.isnan
    isinf = logic.isinf
    isposinf = logic.isposinf
    isneginf = logic.isneginf
    isfinite = logic.isfinite
    isclose = logic.isclose
    allclose = logic.allclose
    logical_and = logic.logical_and
    logical_or = logic.logical_or
    logical_xor = logic.logical_xor
    logical_not = logic.logical_not
    bitwise_not = logic.bitwise_invert

    # Along axes
    sum = reduction.sum
    mean = reduction.mean
    max = reduction.max
    min = reduction.min
    amax = reduction.max
    amin = reduction.min
    argmax = reduction.argmax
    argmin = reduction.argmin
    all = reduction.all
    any = reduction.any
    count_nonzero = reduction.count_nonzero
    prod = statistics.prod
    var = statistics.var
    std = statistics.std
    nansum = statistics.nansum
    nanmean = statistics.nanmean
    median = statistics.median
    quantile = statistics.quantile
    mode = statistics.mode
    norm = statistics.norm
    logsumexp = statistics.logsumexp
    logaddexp = statistics.logaddexp
    cumsum = scanning.cumulative_sum
    cumprod = scanning.cumulative_prod
    cummax = scanning.cummax
    cummin = scanning.cummin
    logcumsumexp = scanning.logcumsumexp
    diff = scanning.diff
    sort = searching.sort
    argsort = searching.argsort
    topk = searching.topk
    kthvalue = searching.kthvalue
    nonzero = searching.nonzero
    argwhere = searching.argwhere
    unique = searching.unique_values
    unique_consecutive = searching.unique_consecutive
    bincount = searching.bincount
    take = gathering.take
    take_along_axis = gathering.take_along_axis
    take_along_dim = gathering.take_along_dim
    gather = gathering.gather
    index_select = gathering.index_select
    masked_select = gathering.masked_select
    scatter = gathering.scatter
    scatter_add = gathering.scatter_add
    scatter_reduce = gathering.scatter_reduce
    index_add = gathering.index_add
    index_copy = gathering.index_copy
    index_fill = gathering.index_copy
    masked_scatter = gathering.masked_scatter
    softmax = _softmax
    log_softmax = _log_softmax
    multinomial = random.multinomial
    bernoulli = random.bernoulli

    # Products
    matmul = _matmul
    mm = _matmul
    bmm = _matmul
    mv = _matmul
    addmm = products.addmm
    baddbmm = products.addmm
    dot = products.dot
    outer = products.outer
    cross = products.cross
    trace = products.trace
    det = solving.det
    logdet = decompositions.logdet
    inverse = solving.inv

    # In place
    copy_ = assignment.assign_
    fill_ = assignment.assign_
    zero_ = in_place_methods.zero_
    add_ = in_place_methods.add_
    sub_ = in_place_methods.sub_
    addcmul_ = in_place_methods.addcmul_
    addcdiv_ = in_place_methods.addcdiv_
    lerp_ = in_place_methods.lerp_
    clamp_ = in_place_methods.clamp_
    clamp_min_ = in_place_methods.clamp_min_
    clamp_max_ = in_place_methods.clamp_max_
    masked_fill_ = in_place_methods.masked_fill_
    masked_scatter_ = in_place_methods.masked_scatter_
    uniform_ = in_place_methods.uniform_
    normal_ = in_place_methods.normal_
    bernoulli_ = in_place_methods.bernoulli_
    exponential_ = in_place_methods.exponential_
    abs_ = in_place_methods.abs_
    neg_ = in_place_methods.neg_
    exp_ = in_place_methods.exp_
    log_ = in_place_methods.log_
    sqrt_ = in_place_methods.sqrt_
    relu_ = in_place_methods.relu_
    sigmoid_ = in_place_methods.sigmoid_
    tanh_ = in_place_methods.tanh_
    floor_ = in_place_methods.floor_
    ceil_ = in_place_methods.ceil_
    round_ = in_place_methods.round_
    sign_ = in_place_methods.sign_
    square_ = in_place_methods.square_
    reciprocal_ = in_place_methods.reciprocal_
    rsqrt_ = in_place_methods.rsqrt_
    log1p_ = in_place_methods.log1p_
    sin_ = in_place_methods.sin_
    cos_ = in_place_methods.cos_
    erfinv_ = in_place_methods.erfinv_
    tril_ = in_place_methods.tril_
    triu_ = in_place_methods.triu_
    fill_diagonal_ = in_place_methods.fill_diagonal_
    scatter_ = in_place_methods.scatter_
    scatter_add_ = in_place_methods.scatter_add_
    scatter_reduce_ = in_place_methods.scatter_reduce_
    index_add_ = in_place_methods.index_add_
    index_copy_ = in_place_methods.index_copy_
    index_fill_ = in_place_methods.index_copy_
    clip_ = in_place_methods.clamp_
    __iadd__ = in_place(elementwise.add)
    __isub__ = in_place(elementwise.subtract)
    __imul__ = in_place(elementwise.multiply)
    __itruediv__ = in_place(elementwise.divide)
    __ipow__ = in_place(elementwise.pow)
    __ifloordiv__ = in_place(rounding.floor_divide)
    __imod__ = in_place(rounding.remainder)
    __imatmul__ = in_place(_matmul)
    __iand__ = in_place(logic.bitwise_and)
    __ior__ = in_place(logic.bitwise_or)
    __ixor__ = in_place(logic.bitwise_xor)
    __ilshift__ = in_place(logic.bitwise_left_shift)
    __irshift__ = in_place(logic.bitwise_right_shift)
    mul_ = in_place(elementwise.multiply)
    div_ = in_place(elementwise.divide)
    pow_ = in_place(elementwise.pow)


add_methods(Tensor, TensorMethods, spelling.with_hints)
for _name, _hook in numpy_dispatch.PROTOCOLS.items():
    setattr(Tensor, _name, _hook)
spelling.add_attribute_hints(Tensor)
