from collections.abc import Callable
from typing import Any

class Hinted:
    """Stands for `function`. If a call does not bind, `explain(function, error, keywords)` gives the message.

    A copy or a pickle is `rebuild(function)`.
    """

    def __new__(
        cls, function: Callable[..., Any], explain: Callable[..., str], rebuild: Callable[..., Any], /
    ) -> Hinted: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

def uncalled(getter: Callable[[Any], Any], message: str, /) -> Callable[[Any], Any]:
    """Return `getter` for a property, made to raise a TypeError with `message` where the property is being called."""
