"""Calls of Tensor's methods, spelled so that PyTorch takes them too. `lib` stands for either library."""

import numpy as np

_x, _y = np.random.default_rng(0).standard_normal((2, 3, 4), np.float32)
FLOATS = {"x": _x, "y": _y, "p": abs(_x[::-1]) + 0.5, "s": _y[:, :3].copy()}
"""`p` is positive, and `s` square."""
INDICES = {"i": np.array([[2, 0, 1, 1], [0, 2, 2, 1], [1, 0, 2, 0]])}

_TEXT = """
    x + 1; 1 - x; 2 * x; 2 / p; 2 ** x; x // p; 7 // p; x % p; 7 % p.detach(); -x; +x; abs(x); x @ y.T; x.mT; x.t()
    (i & 1) | (i ^ 2); ~i; (1 << i) >> 1; x < y; 0 >= x; i == 1; i != 1; list(x)[1]
    x.view(2, -1); x.reshape((4, 3)); x.T.contiguous().view(-1); x.view_as(y.T); x.flatten(); x.unflatten(1, (2, 2))
    x.unsqueeze(-1).squeeze(2); x.transpose(0, 1); x[None].permute(2, 0, 1); x.movedim(0, 1); x.select(1, -1)
    x[:, :1].expand(2, -1, 4); x[0].expand_as(y); x.sum_to_size(1, 4); x.narrow(1, 1, 2); x.unfold(1, 2, 1)
    x.split(3, 1)[1]; x.split([1, 2])[1]; x.chunk(3, 1)[-1]; x.unbind(1)[2]; x.tile(2, 1); x.repeat_interleave(2, 0)
    x.flip((0, 1)); x.roll(1, 1); x.tril(); x.triu(1); s.diagonal(); x[0].diag(); x.diag_embed(); s.trace()
    x.long(); x.int(); x.double(); x.bool(); i.float(); x.to("cpu"); i.to(x.dtype); i.type_as(x); x.cpu().clone()
    x.new_zeros(2, 3); x.new_ones((2,)); x.new_full((2,), 3); i.half(); x.new_tensor([1, 2])
    i.bfloat16().float(); x.to_dense()
    x.clamp(-0.5, 0.5); x.clamp(min=0); x.clamp_min(0); x.clamp_max(0); x.masked_fill(y > 0, -1e9); x.where(y > 0, y)
    x.lerp(y, 0.3); x.maximum(y); x.pow(3); p.rsqrt(); x.sigmoid(); x.erf(); p.lgamma(); x.fmod(p); x.atan2(y)
    x.sum(1); x.mean((0, 1), True); x.amax(1); x.max(); x.argmin(0); (x > 0).any(1); x.prod(1); x.logsumexp(1)
    x.norm(); x.norm(1, 1); x.cumsum(1); x.cumprod(0); x.softmax(0); x.log_softmax(-1); x.std(1, correction=1)
    x.topk(2, 1).values; x.topk(1, 0, False).indices; x.argsort(1, True); x.diff(); x.quantile(0.3, 1); x.nanmean(0)
    x.gather(0, i); x.index_select(1, i[0]); x.masked_select(y > 0); x.take(i); i.flatten().bincount(); i.unique()
    x.scatter_add(0, i, y); x.scatter(0, i[:1], y[:1]); x.scatter(1, i, 1.0); x.index_add(1, i[0], y, alpha=2)
    x.scatter_reduce(0, i, y, "amax", include_self=False); x.scatter_reduce(0, i, y, "mean")
    x.mm(y.T); x[None].bmm(y.T[None]); x[0].dot(y[0]); x[0].outer(y[1]); s.addmm(x, y.T); s.inverse(); s.det()
    x.clone().add_(y, alpha=2); x.clone().sub_(y).mul_(y).div_(p); x.clone().addcmul_(y, p, value=2)
    x.clone().addcdiv_(y, p); x.clone().lerp_(y, 0.3); x.clone().clamp_(0, 1); x.clone().masked_fill_(y > 0, 2)
    x.clone().zero_() + x; x.clone().fill_(2) * x; x.clone().copy_(y[0]); p.clone().pow_(3); p.clone().sqrt_()
    x.clone().abs_().log_().neg_(); x.clone().exp_(); x.clone().relu_(); x.clone().sigmoid_(); x.clone().tanh_()
    x.clone().tril_(); x.clone().triu_(1); s.clone().fill_diagonal_(0); x.clone().scatter_(0, i[:1], y[:1])
    x.clone().scatter_add_(0, i, y); x.clone().scatter_reduce_(0, i, y, "amin"); x.clone().index_add_(1, i[0], y)
    x.clone().index_fill_(1, i[0], 2); x.clone().index_copy_(0, i[0, :1], y[:1])
    x.add(y, alpha=2); x.sub(y, alpha=2); (i - 5).div(2, rounding_mode="trunc"); x.div(p, rounding_mode="floor")
    x.exp2(); x.frac(); x.sinc(); x.addcmul(y, p, value=2); x.addcdiv(y, p); x.logaddexp(y); x.rad2deg(); x.ravel()
    x.logcumsumexp(1); x.cummax(1).values; i.cummin(1).indices; x.kthvalue(2).values; i.unique_consecutive()
    x.tensor_split(3, 1)[1]; x.rot90(); x.take_along_dim(i, 0); x.mv(y[0]); (x @ x.T).logdet(); x.type(i.dtype)
    x.masked_scatter(y > 0, p); x.index_fill(1, i[0], 2); x.clone().masked_scatter_(y > 0, p); i.mean(dtype=x.dtype)
    (x > 0).masked_fill(y > 0, 0); i.masked_fill(y > 0, 2.5); x.clone().diagonal().add_(1); x[:1].expand(1, 4) * 1
    x.clone().sin_().cos_().square_().log1p_(); p.clone().rsqrt_(); x.tanh().clone().erfinv_()
    p.clone().reciprocal_(); x.clone().floor_()
    x.clone().ceil_(); x.clone().round_().sign_(); x.clone().clamp_min_(0).clamp_max_(1)
    x.new_zeros(2, device=x.device); x.to(x.dtype, copy=True); x.new_ones(i.max(), 2); x.topk(i.max()).values
    lib.stft(x.flatten(), 8, 2, 6, lib.hann_window(6), return_complex=True, normalized=True).abs()
    x.flip(0, 1); x.scatter(1, i, value=2.0); x.repeat_interleave(repeats=2); i.mode(1).values; lib.where(y > 0)[1]
    x.quantile(lib.tensor([0.1, 0.9]), 1); lib.meshgrid([x[0], y[0]], indexing="ij")[1]; lib.linalg.lstsq(x.T, y.T)[0]
    lib.cov(x); lib.corrcoef(x); lib.linalg.matrix_exp(s); lib.cholesky_solve(x, s.tril()); lib.block_diag(x, y[0])
    lib.cartesian_prod(x[0], y[:, 0]); lib.complex(x, y).angle(); lib.einsum("ij,kj->ik", [x, y])
    lib.tensor([1, 2], dtype=lib.long, device="cpu"); lib.ones(2, dtype=lib.double); lib.hamming_window(1)
"""
EXPRESSIONS = [each.strip() for line in _TEXT.strip().splitlines() for each in line.split(";")]
