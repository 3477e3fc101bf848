from collections.abc import Callable
from typing import Any

class Hinted:
    """Stands for `function`. If a call raises, `recover(function, error, values, keywords=())` takes its place.

    `values` holds all arguments, and `keywords` names the last ones. Returning `error` itself lets that go on.
    `reduce(self)` serves as `__reduce__`.
    """

    def __new__(
        cls, function: Callable[..., Any], recover: Callable[..., Any], reduce: Callable[..., Any], /
    ) -> Hinted: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

def uncalled(getter: Callable[[Any], Any], message: str, /) -> Callable[[Any], Any]:
    """Return `getter` for a property, made to raise a TypeError with `message` where the property is being called."""
