"""Fuzzes one target with atheris. Run: python -m tests.fuzz TARGET [-max_total_time=60 and other libFuzzer flags]"""

import sys

import atheris

with atheris.instrument_imports(include=["shapegrad.checker", "shapegrad.shapes"]):
    import shapegrad.checker.verdict
    import shapegrad.shapes.rules.einsum  # noqa: F401

from tests.fuzz.targets import TARGETS

if len(sys.argv) < 2 or sys.argv[1] not in TARGETS:
    sys.exit(f"name a target: {', '.join(TARGETS)}")
atheris.Setup([sys.argv[0], "-max_len=64", "-len_control=0", *sys.argv[2:]], TARGETS[sys.argv[1]])
atheris.Fuzz()
