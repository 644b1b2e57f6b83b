"""Progress bars."""

import io
import sys
import threading

from simreal_jax import waiting


class Screen(io.StringIO):
    """Tells a waiting thread that something was written."""

    def __init__(self):
        super().__init__()
        self.is_written = threading.Event()

    def write(self, text):
        count = super().write(text)
        if text.strip():
            self.is_written.set()
        return count


def test_a_short_wait_shows_nothing(monkeypatch, capsys):
    monkeypatch.setattr(waiting, "_DELAY", 1000)
    assert list(waiting.progress(range(3), doing="Counting")) == [0, 1, 2]
    assert capsys.readouterr().err == ""


def test_a_bar_appears_even_while_its_first_step_lasts(monkeypatch):
    monkeypatch.setattr(waiting, "_DELAY", 0.01)
    monkeypatch.setattr(sys, "stderr", screen := Screen())
    with waiting.progress(doing="Counting", total=3, unit="frame"):
        assert screen.is_written.wait(60)
    assert "Counting" in screen.getvalue() and "0/3" in screen.getvalue()
    assert screen.getvalue().endswith(" \r")  # it is erased
