import numpy as np
from numpy.typing import NDArray

class _Digits:
    data: NDArray[np.float64]
    images: NDArray[np.float64]
    target: NDArray[np.int64]

def load_digits(*, n_class: int = 10) -> _Digits: ...

class _Images:
    images: list[NDArray[np.uint8]]

def load_sample_images() -> _Images: ...
