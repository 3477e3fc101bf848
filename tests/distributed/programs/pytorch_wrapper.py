"""The dialect's DistributedDataParallel on two ranks."""

import shapegrad as sg
import shapegrad.torch as torch

rank = sg.distributed.rank()
layer = torch.nn.Linear(2, 1, bias=False)
torch.nn.init.constant_(layer.weight, 3 + rank)
model = torch.nn.parallel.DistributedDataParallel(layer)
assert layer.weight.tolist() == [[3, 3]]
with model.no_sync():
    model(torch.ones(2) * rank).backward()
assert layer.weight.grad.tolist() == [[rank, rank]]
model(torch.ones(2) * rank).backward()
assert layer.weight.grad.tolist() == [[1, 1]]

table = torch.nn.parallel.DistributedDataParallel(torch.nn.Embedding(3, 1, sparse=True))
with table.no_sync():
    table(torch.tensor([rank])).sum().backward()
assert table.module.weight.grad.is_sparse
table(torch.tensor([0] * (1 + rank))).sum().backward()
assert not table.module.weight.grad.is_sparse and table.module.weight.grad.tolist() == [[2], [0.5], [0]]
