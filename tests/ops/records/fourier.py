import numpy as np

import shapegrad as sg
from tests.ops.records import FLOAT, Record, case, error, t

REAL_INPUT = ("float32", "float64", "int64")
ANY_INPUT = ("complex64", "complex128", *REAL_INPUT)

ONE_AXIS = [case(t(2, 5)), case(t(4, 2), 6, 0, "ortho"), case(t(5), 3, -1, "forward")]
SEVERAL_AXES = [case(t(2, 3, 4)), case(t(3, 4), (5, 2), (1, 0), "ortho")]
ERRORS = [
    error(ValueError, "norm must be one of", t(4, 4), norm="none"),
    error(sg.ShapeError, "must not be empty", t(0, 0)),
]
NOT_REAL = error(sg.DTypeError, "not complex64", t(4, 4, dtype="complex64"))


def transform(name, cases):
    real = name.startswith(("rfft", "ihfft"))
    errors, dtypes = ([*ERRORS, NOT_REAL], REAL_INPUT) if real else (ERRORS, ANY_INPUT)
    return Record(
        f"fft.{name}", getattr(sg.fft, name), getattr(np.fft, name), cases, errors, dtypes, needs_elements=True
    )


def dft(x):
    steps = np.arange(x.shape[-1])
    return x @ np.exp(-2j * np.pi * np.outer(steps, steps) / len(steps))


def stft(x, n_fft, hop_length=None, win_length=None, window=None, center=True):
    if center:
        x = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(n_fft // 2, n_fft // 2)], "reflect")
    weights = np.zeros(n_fft)
    weights[(n_fft - (win_length or n_fft)) // 2 :][:win_length] = 1 if window is None else window
    starts = range(0, x.shape[-1] - n_fft + 1, hop_length or n_fft // 4)
    return np.stack([np.fft.rfft(x[..., start : start + n_fft] * weights) for start in starts], -1)


RECORDS = [
    *(transform(name, ONE_AXIS) for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")),
    *(transform(name + suffix, SEVERAL_AXES) for name in ("fft", "ifft", "rfft", "irfft") for suffix in "n2"),
    Record("fft.fft by definition", sg.fft.fft, dft, [case(t(2, 6))], dtypes=ANY_INPUT, needs_elements=True),
    *(
        Record(f"fft.{name}", getattr(sg.fft, name), getattr(np.fft, name), [case(t(3, 4)), case(t(2, 5), -1)])
        for name in ("fftshift", "ifftshift")
    ),
    *(
        Record(f"fft.{name}", getattr(sg.fft, name), getattr(np.fft, name), [case(5), case(6, 0.1), case(1)])
        for name in ("fftfreq", "rfftfreq")
    ),
    Record(
        "stft",
        sg.stft,
        stft,
        [case(t(2, 13), 8), case(t(12), 6, 2, 3, t(3), center=False)],
        [error(sg.ShapeError, "vector of 8 samples", t(20), 8, window=t(4))],
        FLOAT[:2],
        needs_elements=True,
    ),
]
