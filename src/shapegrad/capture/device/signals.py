"""Between donating the weights and storing their successors there are none, so no signal's handler may run."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_HELD = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM, signal.SIGUSR1, signal.SIGUSR2)
"""Those whose handlers commonly raise, or save a checkpoint."""


@contextmanager
def signals_held() -> Iterator[None]:
    """Run Python's handlers when the block is over. A signal mask would not do: another thread may get the signal."""
    is_main = threading.current_thread() is threading.main_thread()
    handlers = {number: each for number in _HELD if is_main and callable(each := signal.getsignal(number))}
    arrived: list[tuple[Any, Any]] = []
    try:
        for number in handlers:
            signal.signal(number, lambda *call: arrived.append(call))
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for number, frame in arrived:
            handlers[number](number, frame)
