import subprocess
import sys

from tools import public_api


def test_no_name_is_public_by_accident():
    pinned = public_api.PIN.read_text(encoding="utf-8").splitlines()
    assert sorted(set(public_api.pin().splitlines()) ^ set(pinned)) == [], "run tools/public_api.py to publish these"


def test_the_reference_is_that_of_the_docstrings():
    assert public_api.REFERENCE.read_text(encoding="utf-8") == public_api.reference(), "run tools/public_api.py"


def test_every_function_and_class_has_a_docstring():
    entries = [entry for module in public_api.MODULES.values() for entry in public_api.entries(module)]
    assert [entry.name for entry in entries if entry.parameters and not entry.doc] == []


def test_importing_the_package_loads_no_dependency():
    script = "import sys, shapegrad; print(*{'numpy', 'jaxtyping', 'beartype', 'mypy'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "\n"
