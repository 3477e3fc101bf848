"""Tensor's operators and methods. To a type checker this class is its base, and at run time it is copied in."""

import functools

from shapegrad import ops
from shapegrad._methods import TensorMethods as Ours
from shapegrad.core.members import add_methods, read_only
from shapegrad.ops import operators
from shapegrad.torch import (
    _absent,
    _conversion,
    _creation,
    _elementwise,
    _gradients,
    _in_place,
    _indexing,
    _numpy,
    _products,
    _reductions,
    _sampling,
    _shapes,
    _sparse,  # noqa: F401  It registers its type.
)
from shapegrad.torch._calls import binary, published, retyped, unary
from shapegrad.torch._in_place import in_place, reshaping
from shapegrad.torch._settings import never
from shapegrad.torch._tensor import Tensor
from shapegrad.torch._types import CPU, layout


class TensorMethods:
    T = read_only(_shapes.reversed_axes)
    mT = read_only(unary(ops.matrix_transpose))
    H = mH = read_only(_shapes.conjugate_transpose)
    real = read_only(_elementwise.real)
    imag = read_only(_elementwise.imag)
    grad_fn = read_only(_conversion.grad_fn)
    itemsize = read_only(Ours.element_size)
    device = CPU
    layout = layout.strided
    is_cpu = True
    is_cuda = is_mps = is_meta = is_quantized = is_nested = False

    __add__ = binary(Ours.__add__)
    __radd__ = binary(Ours.__radd__)
    __iadd__ = binary(Ours.__iadd__)
    __sub__ = binary(Ours.__sub__)
    __rsub__ = binary(Ours.__rsub__)
    __isub__ = binary(Ours.__isub__)
    __mul__ = binary(Ours.__mul__)
    __rmul__ = _elementwise.reflected_multiply
    __imul__ = binary(Ours.__imul__)
    __truediv__ = binary(Ours.__truediv__)
    __rtruediv__ = binary(Ours.__rtruediv__)
    __itruediv__ = binary(Ours.__itruediv__)
    __pow__ = binary(Ours.__pow__)
    __rpow__ = binary(Ours.__rpow__)
    __ipow__ = binary(Ours.__ipow__)
    __floordiv__ = binary(Ours.__floordiv__)
    __rfloordiv__ = binary(Ours.__rfloordiv__)
    __ifloordiv__ = binary(Ours.__ifloordiv__)
    __mod__ = binary(Ours.__mod__)
    __rmod__ = binary(Ours.__rmod__)
    __imod__ = binary(Ours.__imod__)
    __and__ = binary(Ours.__and__)
    __rand__ = binary(Ours.__rand__)
    __iand__ = binary(Ours.__iand__)
    __or__ = binary(Ours.__or__)
    __ror__ = binary(Ours.__ror__)
    __ior__ = binary(Ours.__ior__)
    __xor__ = binary(Ours.__xor__)
    __rxor__ = binary(Ours.__rxor__)
    __ixor__ = binary(Ours.__ixor__)
    __lshift__ = binary(Ours.__lshift__)
    __rlshift__ = binary(Ours.__rlshift__)
    __ilshift__ = binary(Ours.__ilshift__)
    __rshift__ = binary(Ours.__rshift__)
    __rrshift__ = binary(Ours.__rrshift__)
    __irshift__ = binary(Ours.__irshift__)
    __matmul__ = binary(Ours.__matmul__)
    __rmatmul__ = binary(Ours.__rmatmul__)
    __imatmul__ = binary(Ours.__imatmul__)
    __lt__ = binary(Ours.__lt__)
    __le__ = binary(Ours.__le__)
    __gt__ = binary(Ours.__gt__)
    __ge__ = binary(Ours.__ge__)
    __eq__ = retyped(operators.equals)  # type: ignore[arg-type]
    __ne__ = retyped(operators.differs)  # type: ignore[arg-type]
    __neg__ = unary(Ours.__neg__)
    __abs__ = unary(Ours.__abs__)
    __invert__ = unary(Ours.__invert__)
    __pos__ = cpu = to_dense = _elementwise.positive
    __reversed__ = _shapes.flipud
    __getitem__ = _indexing.getitem
    __setitem__ = _indexing.setitem
    __iter__ = _indexing.iterate

    backward = _gradients.backward
    register_hook = _gradients.register_hook

    to = _conversion.to
    type = _conversion.to_type
    bfloat16 = _conversion.cast("bfloat16")
    cuda = _conversion.cuda
    numpy = _conversion.numpy
    stride = _conversion.stride
    is_contiguous = _conversion.is_contiguous
    data_ptr = _conversion.data_ptr
    get_device = _conversion.get_device
    is_pinned = is_distributed = never
    bool = _conversion.cast("bool")
    byte = _conversion.cast("uint8")
    char = _conversion.cast("int8")
    short = _conversion.cast("int16")
    int = _conversion.cast("int32")
    long = _conversion.cast("int64")
    half = _conversion.cast("float16")
    float = _conversion.cast("float32")
    double = _conversion.cast("float64")
    cfloat = _conversion.cast("complex64")
    cdouble = _conversion.cast("complex128")
    contiguous = unary(Ours.contiguous)
    type_as = binary(Ours.type_as)
    reshape_as = binary(Ours.reshape_as)
    view_as = binary(Ours.view_as)
    expand_as = binary(Ours.expand_as)
    sum_to_size = retyped(Ours.sum_to_size)
    new_empty = _creation.new_zeros
    where = _elementwise.where_else

    new = _creation.new
    new_full = _creation.new_full
    new_ones = _creation.new_ones
    new_tensor = _creation.new_tensor
    new_zeros = _creation.new_zeros

    bernoulli = _sampling.bernoulli
    bernoulli_ = _sampling.bernoulli_
    cauchy_ = _sampling.cauchy_
    exponential_ = _sampling.exponential_
    log_normal_ = _sampling.log_normal_
    multinomial = _sampling.multinomial
    normal_ = _sampling.normal_
    random_ = _sampling.random_
    uniform_ = _sampling.uniform_

    abs = _elementwise.abs
    absolute = _elementwise.absolute
    acos = _elementwise.acos
    acosh = _elementwise.acosh
    add = _elementwise.add
    addcdiv = _elementwise.addcdiv
    addcmul = _elementwise.addcmul
    allclose = _elementwise.allclose
    angle = _elementwise.angle
    arccos = _elementwise.arccos
    arccosh = _elementwise.arccosh
    arcsin = _elementwise.arcsin
    arcsinh = _elementwise.arcsinh
    arctan = _elementwise.arctan
    arctan2 = _elementwise.arctan2
    arctanh = _elementwise.arctanh
    asin = _elementwise.asin
    asinh = _elementwise.asinh
    atan = _elementwise.atan
    atan2 = _elementwise.atan2
    atanh = _elementwise.atanh
    bitwise_and = _elementwise.bitwise_and
    bitwise_left_shift = _elementwise.bitwise_left_shift
    bitwise_not = _elementwise.bitwise_not
    bitwise_or = _elementwise.bitwise_or
    bitwise_right_shift = _elementwise.bitwise_right_shift
    bitwise_xor = _elementwise.bitwise_xor
    ceil = _elementwise.ceil
    clamp = _elementwise.clamp
    clamp_max = _elementwise.clamp_max
    clamp_min = _elementwise.clamp_min
    clip = _elementwise.clip
    clone = to_sparse = _elementwise.clone
    conj = _elementwise.conj
    conj_physical = _elementwise.conj_physical
    copysign = _elementwise.copysign
    cos = _elementwise.cos
    cosh = _elementwise.cosh
    deg2rad = _elementwise.deg2rad
    digamma = _elementwise.digamma
    div = _elementwise.div
    divide = _elementwise.divide
    eq = _elementwise.eq
    equal = _elementwise.equal
    erf = _elementwise.erf
    erfc = _elementwise.erfc
    erfinv = _elementwise.erfinv
    exp = _elementwise.exp
    exp2 = _elementwise.exp2
    expm1 = _elementwise.expm1
    fix = _elementwise.fix
    floor = _elementwise.floor
    floor_divide = _elementwise.floor_divide
    fmax = _elementwise.fmax
    fmin = _elementwise.fmin
    fmod = _elementwise.fmod
    frac = _elementwise.frac
    ge = _elementwise.ge
    greater = _elementwise.greater
    greater_equal = _elementwise.greater_equal
    gt = _elementwise.gt
    heaviside = _elementwise.heaviside
    hypot = _elementwise.hypot
    i0 = _elementwise.i0
    isclose = _elementwise.isclose
    isfinite = _elementwise.isfinite
    isinf = _elementwise.isinf
    isnan = _elementwise.isnan
    isneginf = _elementwise.isneginf
    isposinf = _elementwise.isposinf
    isreal = _elementwise.isreal
    le = _elementwise.le
    lerp = _elementwise.lerp
    less = _elementwise.less
    less_equal = _elementwise.less_equal
    lgamma = _elementwise.lgamma
    mvlgamma = _elementwise.mvlgamma
    log = _elementwise.log
    log10 = _elementwise.log10
    log1p = _elementwise.log1p
    log2 = _elementwise.log2
    logaddexp = _elementwise.logaddexp
    logaddexp2 = _elementwise.logaddexp2
    logical_and = _elementwise.logical_and
    logical_not = _elementwise.logical_not
    logical_or = _elementwise.logical_or
    logical_xor = _elementwise.logical_xor
    logit = _elementwise.logit
    lt = _elementwise.lt
    masked_fill = _elementwise.masked_fill
    maximum = _elementwise.maximum
    minimum = _elementwise.minimum
    mul = _elementwise.mul
    multiply = _elementwise.multiply
    nan_to_num = _elementwise.nan_to_num
    ne = _elementwise.ne
    neg = _elementwise.neg
    negative = _elementwise.negative
    nextafter = _elementwise.nextafter
    not_equal = _elementwise.not_equal
    positive = _elementwise.positive
    pow = _elementwise.pow
    rad2deg = _elementwise.rad2deg
    reciprocal = _elementwise.reciprocal
    relu = _elementwise.relu
    remainder = _elementwise.remainder
    resolve_conj = _elementwise.resolve_conj
    resolve_neg = _elementwise.resolve_neg
    round = _elementwise.round
    rsqrt = _elementwise.rsqrt
    sgn = _elementwise.sgn
    sigmoid = _elementwise.sigmoid
    sign = _elementwise.sign
    signbit = _elementwise.signbit
    sin = _elementwise.sin
    sinc = _elementwise.sinc
    sinh = _elementwise.sinh
    sqrt = _elementwise.sqrt
    square = _elementwise.square
    sub = _elementwise.sub
    subtract = _elementwise.subtract
    tan = _elementwise.tan
    tanh = _elementwise.tanh
    true_divide = _elementwise.true_divide
    trunc = _elementwise.trunc
    xlogy = _elementwise.xlogy

    all = _reductions.all
    amax = _reductions.amax
    amin = _reductions.amin
    aminmax = _reductions.aminmax
    any = _reductions.any
    argmax = _reductions.argmax
    argmin = _reductions.argmin
    argsort = _reductions.argsort
    corrcoef = _reductions.corrcoef
    count_nonzero = _reductions.count_nonzero
    cov = _reductions.cov
    cummax = _reductions.cummax
    cummin = _reductions.cummin
    cumprod = _reductions.cumprod
    cumsum = _reductions.cumsum
    diff = _reductions.diff
    dist = _reductions.dist
    kthvalue = _reductions.kthvalue
    log_softmax = _reductions.log_softmax
    logcumsumexp = _reductions.logcumsumexp
    logsumexp = _reductions.logsumexp
    max = _reductions.max
    mean = _reductions.mean
    median = _reductions.median
    min = _reductions.min
    mode = _reductions.mode
    msort = _reductions.msort
    nanmean = _reductions.nanmean
    nansum = _reductions.nansum
    norm = _reductions.norm
    prod = _reductions.prod
    quantile = _reductions.quantile
    renorm = _reductions.renorm
    softmax = _reductions.softmax
    sort = _reductions.sort
    std = _reductions.std
    sum = _reductions.sum
    topk = _reductions.topk
    var = _reductions.var

    adjoint = _shapes.adjoint
    broadcast_to = _shapes.broadcast_to
    chunk = _shapes.chunk
    diag = _shapes.diag
    diag_embed = _shapes.diag_embed
    diagflat = _shapes.diagflat
    diagonal = _shapes.diagonal
    expand = _shapes.expand
    flatten = _shapes.flatten
    flip = _shapes.flip
    fliplr = _shapes.fliplr
    flipud = _shapes.flipud
    hsplit = _shapes.hsplit
    moveaxis = _shapes.moveaxis
    movedim = _shapes.movedim
    narrow = _shapes.narrow
    numel = _shapes.numel
    permute = _shapes.permute
    ravel = _shapes.ravel
    repeat = _shapes.repeat
    repeat_interleave = _shapes.repeat_interleave
    reshape = _shapes.reshape
    roll = _shapes.roll
    rot90 = _shapes.rot90
    select = _shapes.select
    size = _shapes.size
    split = _shapes.split
    split_with_sizes = _shapes.split_with_sizes
    squeeze = _shapes.squeeze
    swapaxes = _shapes.swapaxes
    swapdims = _shapes.swapdims
    t = _shapes.t
    tensor_split = _shapes.tensor_split
    tile = _shapes.tile
    transpose = _shapes.transpose
    tril = _shapes.tril
    triu = _shapes.triu
    unbind = _shapes.unbind
    unflatten = _shapes.unflatten
    unfold = _shapes.unfold
    unsqueeze = _shapes.unsqueeze
    view = _shapes.view
    vsplit = _shapes.vsplit

    argwhere = _indexing.argwhere
    bincount = _indexing.bincount
    gather = _indexing.gather
    histc = _indexing.histc
    index_add = _indexing.index_add
    index_copy = _indexing.index_copy
    index_fill = _indexing.index_fill
    index_put = _indexing.index_put
    index_put_ = _indexing.index_put_
    index_select = _indexing.index_select
    masked_scatter = _indexing.masked_scatter
    masked_select = _indexing.masked_select
    nonzero = _indexing.nonzero
    scatter = _indexing.scatter
    scatter_add = _indexing.scatter_add
    scatter_reduce = _indexing.scatter_reduce
    take = _indexing.take
    take_along_dim = _indexing.take_along_dim
    unique = _indexing.unique
    unique_consecutive = _indexing.unique_consecutive

    addbmm = _products.addbmm
    addmm = _products.addmm
    addmv = _products.addmv
    addr = _products.addr
    baddbmm = _products.baddbmm
    bmm = _products.bmm
    cholesky = _products.cholesky
    cholesky_solve = _products.cholesky_solve
    cross = _products.cross
    det = _products.det
    dot = _products.dot
    ger = _products.ger
    inner = _products.inner
    inverse = _products.inverse
    kron = _products.kron
    logdet = _products.logdet
    matmul = _products.matmul
    matrix_exp = _products.matrix_exp
    matrix_power = _products.matrix_power
    mm = _products.mm
    mv = _products.mv
    outer = _products.outer
    pinverse = _products.pinverse
    qr = _products.qr
    slogdet = _products.slogdet
    stft = _products.stft
    svd = _products.svd
    trace = _products.trace
    vdot = _products.vdot

    _receive = _in_place.receive
    copy_ = _in_place.copy_
    fill_ = _in_place.fill_
    fill_diagonal_ = _in_place.fill_diagonal_
    add_ = _in_place.add_
    sub_ = _in_place.sub_
    detach_ = _in_place.detach_
    resize_ = _in_place.resize_
    resize_as_ = _in_place.resize_as_
    zero_ = unary(Ours.zero_)
    mul_ = binary(Ours.mul_)
    abs_ = in_place(abs)
    acos_ = in_place(acos)
    addcdiv_ = _in_place.addcdiv_
    addcmul_ = _in_place.addcmul_
    addmm_ = in_place(addmm)
    asin_ = in_place(asin)
    atan_ = in_place(atan)
    baddbmm_ = in_place(baddbmm)
    bitwise_and_ = in_place(bitwise_and)
    bitwise_not_ = in_place(bitwise_not)
    bitwise_or_ = in_place(bitwise_or)
    ceil_ = in_place(ceil)
    clamp_ = in_place(clamp)
    clamp_max_ = in_place(clamp_max)
    clamp_min_ = in_place(clamp_min)
    clip_ = in_place(clip)
    cos_ = in_place(cos)
    cumsum_ = in_place(cumsum)
    div_ = in_place(div)
    eq_ = in_place(eq)
    erf_ = in_place(erf)
    erfinv_ = in_place(erfinv)
    exp_ = in_place(exp)
    expm1_ = in_place(expm1)
    floor_ = in_place(floor)
    floor_divide_ = in_place(floor_divide)
    fmod_ = in_place(fmod)
    frac_ = in_place(frac)
    ge_ = in_place(ge)
    gt_ = in_place(gt)
    index_add_ = in_place(index_add)
    index_copy_ = in_place(index_copy)
    index_fill_ = in_place(index_fill)
    le_ = in_place(le)
    lerp_ = in_place(lerp)
    log_ = in_place(log)
    log10_ = in_place(log10)
    log1p_ = in_place(log1p)
    log2_ = in_place(log2)
    logical_and_ = in_place(logical_and)
    logical_not_ = in_place(logical_not)
    logical_or_ = in_place(logical_or)
    lt_ = in_place(lt)
    masked_fill_ = in_place(masked_fill)
    masked_scatter_ = in_place(masked_scatter)
    nan_to_num_ = in_place(nan_to_num)
    ne_ = in_place(ne)
    neg_ = in_place(neg)
    pow_ = in_place(pow)
    reciprocal_ = in_place(reciprocal)
    relu_ = in_place(relu)
    remainder_ = in_place(remainder)
    renorm_ = in_place(renorm)
    round_ = in_place(round)
    rsqrt_ = in_place(rsqrt)
    scatter_ = in_place(scatter)
    scatter_add_ = in_place(scatter_add)
    scatter_reduce_ = in_place(scatter_reduce)
    sigmoid_ = in_place(sigmoid)
    sign_ = in_place(sign)
    sin_ = in_place(sin)
    sqrt_ = in_place(sqrt)
    square_ = in_place(square)
    tan_ = in_place(tan)
    tanh_ = in_place(tanh)
    tril_ = in_place(tril)
    triu_ = in_place(triu)
    true_divide_ = in_place(true_divide)
    trunc_ = in_place(trunc)
    squeeze_ = reshaping(squeeze)
    t_ = reshaping(t)
    transpose_ = reshaping(transpose)
    unsqueeze_ = reshaping(unsqueeze)


add_methods(Tensor, TensorMethods, published)
for _name, _member in (_numpy.PROTOCOLS | _absent.METHODS).items():
    setattr(Tensor, _name, _member)
Tensor._construct = functools.partial(_creation.construct, None)
Tensor._read_scalar = published(Tensor._read_scalar)
