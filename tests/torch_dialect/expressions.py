"""PyTorch code that uses each function and method of the dialect's top level."""

from tests.ops.expressions import EXPRESSIONS as SHARED
from tests.ops.expressions import FLOATS, INDICES

ARRAYS = {**FLOATS, **INDICES}
"""`x`, `y`, the positive `p` and the indices `i` are `(3, 4)`, and `s` is `(3, 3)`."""

_TEXT = """
    x.clone().addcmul_(2, y, p); x.clone().add_(-0.1, y); x.add(2, y)
    x.size(); x.size(-1); x.size(dim=0); x.shape[1:].numel(); x.view(x.size(0), 2, -1); x.view(x.size()[:1] + (2, 2))
    x.reshape(shape=(2, 6)); x.repeat(2, 1); x[0].repeat((2, 1, 3)); x.expand(2, -1, -1); x.flatten(start_dim=0)
    x.squeeze(0); x[:1].squeeze(0); x[:1, :1].squeeze(); x[:1, None].squeeze(dim=(0, 2)); x.unsqueeze(dim=1); x[None].T
    x.permute(dims=(1, 0)); torch.permute(x, (1, 0)); x.transpose(dim0=0, dim1=1); torch.t(x); x.H; x.flip(dims=[0])
    x.sum(dim=1, keepdim=True); x.sum(axis=0, keepdims=True); x.sum(()); x.sum().sum(0); i.byte().sum(); x.mean([0, 1])
    x.std(); x.std(1); x.var(1, False); x.var(False); x.var(dim=0, correction=2); torch.std_mean(x, 1, keepdim=True)
    x.max(1); x.max(dim=0, keepdim=True)[0]; x.min(1).indices; torch.max(x, y); x.min(other=y); x.floor().max(1)
    x.median(); x.median(1); i.median(); x.sort(); x.sort(0, True).indices; torch.sort(x, descending=True); x.msort()
    x.topk(2, dim=0); x.kthvalue(2); i.mode().values; x.aminmax(dim=1); x.cummax(1); x.cummin(0); x.argsort(dim=0)
    x.norm(dim=1); x.norm(p=1, dim=0, keepdim=True); x.norm("nuc"); x.dist(y, 1); x.renorm(2, 0, 1.5); x.nansum(1)
    x.quantile(0.4, 1, interpolation="lower"); x.quantile(0.4, interpolation="midpoint"); x[0].cov(); x.corrcoef()
    x.cumsum(dim=1); x.softmax(dim=0); torch.log_softmax(x, 1); torch.trapezoid(x, y); x.diff(dim=0); (x > 0).all(dim=0)
    torch.cat([x, y], dim=1); torch.cat((torch.Tensor(), x)); torch.stack([x, y], -1); torch.dstack([x, y])
    torch.split(x, 3, dim=1); x.split(split_size=2); torch.chunk(x, 2, dim=1); x.hsplit(2); x.unbind(dim=1)
    x.tensor_split(3, 1); torch.atleast_3d(x); torch.broadcast_tensors(x, y[0]); torch.broadcast_shapes((3, 1), (4,))
    torch.meshgrid(x[0], y[:, 0]); torch.meshgrid([x[0], y[:, 0]], indexing="xy"); torch.cartesian_prod(x[0], y[0])
    x.triu(diagonal=1); x.diagonal(); x[None].diagonal(0, 1, 2); x.diag_embed(0, 0, 1); x.roll(shifts=1, dims=1)
    x.repeat_interleave(2, dim=1); x[0].repeat_interleave(i[0]); x.rot90(); x.fliplr()
    x.unfold(dimension=1, size=2, step=2); x[None][0, :, [1, 2]]; x[None][0, :, i[0]]; x[i[0], 1]; x[[0, 1], [2, 3]]
    x[y > 0]; x[(y > 0).byte()]; x[..., i[0, 0]]; x[[slice(None), 1]]; x[None, 1:, [0]]; x.gather(dim=0, index=i)
    x.index_select(dim=1, index=i[0]); x.take(i); x.index_put((i[0], i[1]), y[0], accumulate=True)
    x.index_put((i[0, :2],), y[0]); x.index_fill(1, i[0], 2.0); x.scatter(1, i, value=2.0); i.scatter(1, i, 1.0)
    i.nonzero(); i.nonzero(as_tuple=True); torch.where(i); torch.where(y > 0, x, 0); torch.where(y > 0, 1.0, 0.0)
    torch.isin(i, i[0, :1]); i.unique(return_counts=True, return_inverse=True)
    torch.unique(i[:, :1] > 0, dim=0, return_inverse=True); i.unique_consecutive(return_counts=True)
    torch.bucketize(x, s[0].sort()[0], right=True); x.detach().histc(3); x[0].masked_fill(y > 0, 1)
    i.masked_fill(i > 1, -1.5); torch.equal(x, x); x.equal(x[0]); torch.allclose(x, y); torch.add(x, y, alpha=2)
    torch.sub(input=x, other=1); torch.div(i, 2, rounding_mode="floor"); i / 2; torch.pow(2, x); torch.mul(x, 2)
    x.pow(exponent=2); torch.rsub(x, 1); torch.clamp(x, max=0.5); x.round(decimals=1); x.sign(); x.fmax(y)
    x * y.double().sum(); i * y.double().sum(); i.int() + i.sum(); (x.half() * y.sum()).detach()
    x.sum() * y.double().sum()
    torch.exp(x.detach(), out=torch.empty(0)); torch.max(x.detach(), 1, out=(torch.empty(3), torch.LongTensor(3)))
    torch.mm(x, y.t()); torch.mv(x, y[0]); torch.addmm(s, x, y.T, beta=2); torch.baddbmm(s, x[None], y.T[None], alpha=3)
    torch.einsum("ij,kj->ik", [x, y]); torch.tensordot(x, y, dims=([1], [1])); torch.inner(x, y); torch.ger(x[0], y[0])
    torch.cross(x, y); torch.cdist(x, y, p=1); torch.kron(x, s); s.slogdet(); x.svd().S; (x @ x.T + 1).logdet()
    x.pinverse(); torch.zeros(2, 3); torch.ones(size=(2,), dtype=torch.long); torch.full((2,), 3)
    torch.zeros_like(i, device=x.device); torch.arange(3); torch.arange(1, 2, 0.25); torch.arange(end=3.0)
    torch.linspace(0, 1, steps=5); torch.eye(2, 3); torch.tensor([[1, 2]]); torch.as_tensor(x, dtype=torch.double)
    torch.from_numpy(x.detach().numpy()); torch.tril_indices(3, 3); torch.Tensor([1, 2]); torch.Tensor(2, 3).zero_()
    torch.LongTensor([1.5]); torch.FloatTensor(2).fill_(1); x.new(2).zero_(); torch.Tensor(x.size()).fill_(2)
    x.new([1, 2]); x.new_ones(2, 1, dtype=torch.int); x.type(torch.LongTensor); x.type(); x.type("torch.DoubleTensor")
    isinstance(i, torch.LongTensor); isinstance(x, torch.LongTensor); x.to(i); x.to("cpu", torch.half)
    x.to(device=torch.device("cpu"), non_blocking=True); x.contiguous(memory_format=torch.contiguous_format)
    x.T.stride(); x.device.type; x.is_cuda; x.grad_fn is None; (x * 2).grad_fn is None; repr(x.shape)
    f"{i[0, 0]} {x.sum():.2f}"; str(i); torch.rand(2, 3).shape
    torch.randn((2,), dtype=torch.double).dtype == torch.double; torch.randint(3, (2, 2)).size()
    torch.normal(x, p).shape; torch.randperm(3).sort()[0]; p.multinomial(2).shape; torch.empty(2).random_(1)
    torch.rand_like(x).shape; x.clone().unsqueeze_(0) * 2; x.clone()[:1].squeeze_(0); x.clone().t_().mul_(2)
    x.detach().clone().resize_(2, 2); x.clone().pow_(2); x.clone().clamp_(min=0)
    x.clone().scatter_(dim=0, index=i[:1], src=y[:1]); x.clone().copy_(i); i.clone().copy_(x); x.clone().div_(p)
    x.clone().gt_(0).detach(); x.clone().detach_(); s.clone().fill_diagonal_(0)
    torch.result_type(i, 1.5) == torch.float; torch.mul(2, 3); torch.true_divide(1, 2); [0] * i.max()
    torch.tensor([x.sum(), 1]); torch.tensor([[i.sum(), x[0, 0]]]); torch.as_tensor([x.sum(), y.double().sum()])
    torch.tensor([x[0, :1], y[0, :1]]); torch.LongTensor([i[:1, :1], i[0, 0]]); torch.Size(i[0]) == (*i[0].tolist(),)
    torch.zeros(2, dtype=float); torch.tensor([0.1], dtype=float); x.sum(dtype=float); torch.ones_like(x, dtype=int)
    torch.linspace(0, 4, 3, dtype=int); x.to(dtype=float); x.to(float); isinstance(x.dtype, torch.dtype)
    (x > 0).to_sparse().to_dense()
"""
EXPRESSIONS = [each.strip() for each in _TEXT.replace("\n", ";").split(";") if each.strip()]
EXPRESSIONS += [each.replace("lib.", "torch.") for each in SHARED if "//" not in each]
