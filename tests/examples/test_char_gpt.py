import codecs
import math
import signal
import sys
import unicodedata

import pytest

from examples import char_gpt

TEXT = "Le garçon rêve.\nLa mère chante.\n" * 30


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs the example with a small model, and returns what it prints."""
    config = char_gpt.Config
    monkeypatch.setattr(char_gpt, "Config", lambda vocabulary: config(vocabulary, 16, 32, 2, 1))
    monkeypatch.setattr(char_gpt, "WARM_UP_STEPS", 5)
    monkeypatch.chdir(tmp_path)

    def run(*options, text=TEXT):
        (tmp_path / "é.txt").write_text(text, "utf-8")
        monkeypatch.setattr(sys, "argv", ["char_gpt.py", "é.txt", "--sample", "20", *options])
        char_gpt.main()
        return capsys.readouterr().out

    return run


def test_it_learns_a_repetitive_text_and_continues_it(run):
    report, sample = run("--steps", "200", "--prompt", "Le garçon rê").split("\n", 1)
    assert float(report.removeprefix("validation loss: ")) < math.log(len(set(TEXT))) / 10
    assert sample.startswith("Le garçon rêve.\n")


def test_a_run_resumed_after_ctrl_c_equals_an_unbroken_one(run, monkeypatch, capsys):
    unbroken = run("--steps", "12", "--checkpoint", "unbroken.safetensors")

    def interrupt(progress):
        progress.n += 1
        if progress.n == 5:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(char_gpt.tqdm, "update", interrupt)
    with pytest.raises(SystemExit, match="130"):
        run("--steps", "12")
    assert "saved step 5" in capsys.readouterr().err
    assert run("--steps", "12") == unbroken


@pytest.mark.parametrize("other", [TEXT[::-1], TEXT + "?"], ids=["same alphabet", "another alphabet"])
def test_the_checkpoint_of_another_text_is_refused_and_kept(run, other, tmp_path):
    run("--steps", "1")
    saved = (tmp_path / "char_gpt.safetensors").read_bytes()
    with pytest.raises(SystemExit, match="another text"):
        run("--steps", "2", text=other)
    assert (tmp_path / "char_gpt.safetensors").read_bytes() == saved


@pytest.mark.parametrize(
    ("options", "text", "message"), [([], "", "has 0 characters"), (["--prompt", "Zut"], TEXT, "'Z', 'u'")], ids=len
)
def test_an_unusable_text_or_prompt_is_refused(run, options, text, message):
    with pytest.raises(SystemExit, match=message):
        run(*options, text=text)


SAVED = {
    "BOM": (TEXT.encode("utf-8-sig"), "utf-8"),
    "CRLF": (TEXT.replace("\n", "\r\n").encode(), "utf-8"),
    "CR": (TEXT.replace("\n", "\r").encode(), "utf-8"),
    "UTF-16": (TEXT.replace("\n", "\r\n").encode("utf-16"), "utf-8"),
    "UTF-16 big-endian": (codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"), "utf-8"),
    "UTF-32": (TEXT.encode("utf-32"), "utf-8"),
    "decomposed accents": (unicodedata.normalize("NFD", TEXT).encode(), "utf-8"),
    "Windows-1252, when named": (TEXT.encode("cp1252"), "cp1252"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_text_reads_the_same_however_it_was_saved(form, tmp_path):
    data, encoding = SAVED[form]
    (tmp_path / "text").write_bytes(data)
    assert char_gpt.read_text(tmp_path / "text", encoding) == TEXT


@pytest.mark.parametrize("data", [TEXT.encode("cp1252"), "plain".encode("utf-16-le")], ids=["cp1252", "UTF-16"])
def test_an_encoding_that_cannot_be_told_is_asked_for(data, tmp_path):
    (tmp_path / "text").write_bytes(data)
    with pytest.raises(SystemExit, match="--encoding"):
        char_gpt.read_text(tmp_path / "text", "utf-8")
