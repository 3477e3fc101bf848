"""`shapegrad run` puts this folder first on Python's path, so `import torch` finds this, which gives way to the dialect."""

from shapegrad.torch._importing import stand_in_for_torch

stand_in_for_torch()
