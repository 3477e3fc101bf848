"""Letting mypy find shapegrad after `pip install -e .`, which hides the source behind an import hook."""

import gc
import os
import sys

from mypy.modulefinder import SearchPaths


def show_package_to_mypy() -> None:
    """Add the folder that holds shapegrad to mypy's installed packages, unless it is on `sys.path` as usual."""
    folder = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    if folder in map(os.path.abspath, sys.path):
        return
    # mypy works out its search paths just before it loads plugins, and hands them to none.
    for paths in gc.get_objects():
        if type(paths) is SearchPaths and folder not in (*paths.package_path, *paths.mypy_path, *paths.python_path):
            paths.package_path += (folder,)
