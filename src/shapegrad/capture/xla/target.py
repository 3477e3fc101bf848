"""Where programs are compiled and run. JAX's settings hold for this thread alone, and only meanwhile."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from shapegrad.backends.reference import Array
from shapegrad.capture.device.backend import Part
from shapegrad.core.storage import span

_ALIGNMENT = 64
"""XLA copies host memory that is not aligned to so many bytes."""


def _aligned_copy(array: Array) -> Array:
    memory = np.empty(array.nbytes + _ALIGNMENT, np.uint8)
    copy: Array = np.ndarray(array.shape, array.dtype, memory, -span(memory)[0] % _ALIGNMENT)
    copy[...] = array
    return copy


class Target:
    def __init__(self, name: str, device: Any, precision: str) -> None:
        self.name, self._device, self._precision = name, device, precision
        self._sharding = jax.sharding.SingleDeviceSharding(device)
        self._extractor = functools.lru_cache(self._compile_extractor)

    def upload(self, array: Array) -> Any:
        with jax.enable_x64(True), jax.transfer_guard("allow"):
            if self._device.platform == "cpu":  # There JAX may take over the memory that it is given.
                return jax.device_put(_aligned_copy(array), self._device)
            return jax.device_put(array, self._sharding).block_until_ready()

    def extract(self, buffer: Any, part: Part) -> Any:
        return self._extractor(buffer.shape, buffer.dtype, part._replace(offset=0))([], buffer, np.int64(part.offset))

    def _compile_extractor(self, shape: tuple[int, ...], dtype: Any, part: Part) -> Callable[..., Any]:
        def take(_: list[Any], buffer: Any, offset: Any) -> Any:
            indices = jax.numpy.indices(part.shape, sparse=True)
            return buffer.transpose(part.order).ravel()[sum(map(operator.mul, indices, part.strides), offset)]

        return self.compile(take, [], jax.ShapeDtypeStruct(shape, dtype), np.int64(0))

    def compile(self, function: Callable[..., Any], *arguments: Any) -> Callable[..., Any]:
        """Return `function` compiled for arguments of these shapes and dtypes. The first is donated."""
        with (
            jax.enable_x64(True),
            jax.default_matmul_precision(self._precision),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
            jax.transfer_guard("allow"),
            jax.disable_jit(False),
        ):
            jitted = jax.jit(function, donate_argnums=0, in_shardings=self._sharding, out_shardings=self._sharding)
            # Or else XLA drops a cast to float16 that is followed by one back.
            compiled = jitted.lower(*arguments).compile({"xla_allow_excess_precision": False})

        def run(*arrays: Any) -> Any:
            with jax.enable_x64(True), jax.transfer_guard("allow"), jax.debug_nans(False), jax.debug_infs(False):
                return compiled(*arrays)

        return run
