import re
import sys

import shapegrad as sg
from examples import pinn
from shapegrad.checker import Project, search_path


def test_it_nears_the_known_solution_and_draws_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["pinn.py", "--steps", "80", "--picture", str(tmp_path / "pinn.png")])
    try:
        pinn.main()
    finally:
        sg.set_default_dtype(sg.float32)
    (error,) = re.findall(r"largest error: (\S+)", capsys.readouterr().out)
    assert float(error) < 0.01
    assert (tmp_path / "pinn.png").read_bytes().startswith(b"\x89PNG")


def test_every_function_is_proved():
    report = Project(search_path(sys.path)).check(pinn.__file__, "pinn")
    assert report.errors == []
    assert {verdict.status for verdict in report.verdicts} == {"proved"}
