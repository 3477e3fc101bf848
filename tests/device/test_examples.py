"""Each example that trains gives the C core's figures on the device."""

import re
import sys

import numpy as np
import pytest

import shapegrad as sg
from examples import char_gpt, digits, fashion_mnist, pinn, vae
from tests.examples.test_fashion_mnist import folder  # noqa: F401

pytestmark = pytest.mark.filterwarnings("error::shapegrad.CaptureWarning")


@pytest.fixture
def compare(device, compilations, tmp_path, monkeypatch, capsys):
    def figures(example, options, device):
        (place := tmp_path / f"on {device.replace(':', ' ')}").mkdir()
        monkeypatch.chdir(place)
        monkeypatch.setattr(sys, "argv", ["example.py", *map(str, options), "--device", device])
        example.main()
        return [float(each) for each in re.findall(r": (-?\d+\.\d+(?:e-?\d+)?)", capsys.readouterr().out)]

    def compare(example, *options):
        expected = figures(example, options, "cpu")
        assert expected
        np.testing.assert_allclose(figures(example, options, device), expected, 1e-3)
        assert compilations

    return compare


def test_digits(compare, monkeypatch):
    monkeypatch.setattr(digits, "EPOCHS", 2)
    compare(digits)


def test_vae(compare, monkeypatch):
    monkeypatch.setattr(vae, "plot", lambda *_: None)
    compare(vae, "--epochs", 3)


def test_pinn(compare):
    try:
        with pytest.warns(sg.CaptureWarning, match="values move"):  # L-BFGS itself runs on the host.
            compare(pinn, "--steps", 10)
    finally:
        sg.set_default_dtype(sg.float32)


def test_fashion_mnist(compare, folder, monkeypatch):  # noqa: F811
    curves = []
    monkeypatch.setattr(fashion_mnist, "plot", lambda losses, path: curves.append(losses))
    compare(fashion_mnist, folder, "--epochs", 1)
    np.testing.assert_allclose(*curves, 1e-3)


def test_char_gpt(compare, tmp_path, monkeypatch):
    config = char_gpt.Config
    monkeypatch.setattr(char_gpt, "Config", lambda vocabulary: config(vocabulary, 16, 32, 2, 1))
    monkeypatch.setattr(char_gpt, "WARM_UP_STEPS", 5)
    (tmp_path / "text.txt").write_text("The weights stay where they are.\n" * 30)
    compare(char_gpt, tmp_path / "text.txt", "--steps", 20, "--sample", 1)
