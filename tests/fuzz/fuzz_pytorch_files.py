"""Fuzzes the reader of PyTorch's and NumPy's files: python -m tests.fuzz.fuzz_pytorch_files -max_total_time=60"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["shapegrad.io", "zipfile", "pickletools"]):
    from tests.fuzz.pytorch_files import SEEDS, read

with tempfile.TemporaryDirectory() as corpus:
    for name, seed in SEEDS.items():
        Path(corpus, name).write_bytes(seed)
    atheris.Setup([*sys.argv, corpus], read)
    atheris.Fuzz()
