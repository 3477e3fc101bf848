import re
import sys

import pytest

from examples import vae
from shapegrad.checker import Project, search_path

WITHOUT_A_CODE = -252.7
"""The mean log-likelihood of the digits if each pixel is binomial with its own mean."""


@pytest.mark.filterwarnings("error::shapegrad.CaptureWarning")
def test_it_learns_a_code_and_draws_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["vae.py", "--epochs", "8", "--picture", str(tmp_path / "vae.png")])
    vae.main()
    (bound,) = re.findall(r"ELBO: (-[\d.]+)", capsys.readouterr().out)
    assert float(bound) > WITHOUT_A_CODE + 25
    assert (tmp_path / "vae.png").read_bytes().startswith(b"\x89PNG")


def test_all_but_the_calls_of_other_libraries_is_proved():
    report = Project(search_path(sys.path)).check(vae.__file__, "vae")
    assert report.errors == []
    assert [verdict.name for verdict in report.verdicts if verdict.status != "proved"] == ["plot", "main"]
