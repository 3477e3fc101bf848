"""`torch.optim`, `torch.utils.data` and saving. They have the stubs of ours, but that batches are PyTorch's tensors."""

from __future__ import annotations

from shapegrad.checker.interp.stubs import CALLS, VALUES, stub
from shapegrad.checker.libraries.shapegrad import loaders, optimizers
from shapegrad.checker.libraries.torch.tensors import DIALECT
from shapegrad.checker.values.kinds import FOREIGN, TORCH
from shapegrad.checker.values.objects import External

_OPTIM, _DATA = f"{DIALECT}.optim", f"{DIALECT}.utils"

VALUES.update({f"{_OPTIM}.{name}": optimizers.OPTIMIZER for name in (*optimizers.NAMES, "_LRScheduler")})
CALLS.update({f"{_OPTIM}.{name}": CALLS[f"shapegrad.{name}"] for name in optimizers.FUNCTIONS})

VALUES.update({f"{_DATA}.{name}": cls for name, cls in loaders.CLASSES.items()})
VALUES[f"{_DATA}.DataLoader"] = loaders.define_loader(_DATA, TORCH)
CALLS.update({f"{_DATA}.{name}": CALLS[f"shapegrad.{name}"] for name in ("random_split", "get_worker_info")})
_DEEP_IMPORTS = ("dataloader", "dataset", "distributed", "sampler", "_utils", "collate")
VALUES.update({f"{_DATA}.{name}": External(f"{_DATA}.data") for name in _DEEP_IMPORTS})

stub(f"{DIALECT}.serialization.save", f"{DIALECT}.serialization.add_safe_globals")(
    lambda frame, *arguments, **options: FOREIGN
)
