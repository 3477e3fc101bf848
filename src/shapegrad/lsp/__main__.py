"""Serves one editor on standard input and output."""

import os
import sys

# `python -m` puts the working folder first, and a user's attrs.py or queue.py must not run.
sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != os.getcwd()]

from shapegrad.lsp.server import serve  # noqa: E402

sys.exit(serve())
