import pytest

from simreal_jax.report import sections


@pytest.fixture
def tables_only(monkeypatch):
    for name in ("weight_figure", "trade_off_figure", "training_figure", "lead_figure"):
        monkeypatch.setattr(sections.score_figures, name, lambda *_: "")
