"""Shows the checker's verdicts as mypy's own. Turn it on with `plugins = shapegrad.mypy_plugin`."""

from mypy.plugin import Plugin

from shapegrad.mypy_plugin.hooks import ShapePlugin

__all__ = ["plugin"]


def plugin(version: str) -> type[Plugin]:
    """Return the plugin's class. mypy calls this with its own version."""
    return ShapePlugin
