"""`torch._jit_internal`, from which scripted models import their type names."""

from typing import Any, Dict, Final, List, Optional, Tuple  # noqa: UP035

__all__ = ["Any", "Dict", "Final", "List", "Optional", "Tuple"]
