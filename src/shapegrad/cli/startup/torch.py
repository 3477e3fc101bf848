"""`shapegrad run` puts this folder first on Python's path. So `import torch` finds this, and gets the dialect."""

from shapegrad.torch._importing import stand_in_for_torch

stand_in_for_torch()
