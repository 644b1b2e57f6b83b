import pytest
from matplotlib.figure import Figure

from simreal_jax.report import sections


@pytest.fixture
def unrendered(monkeypatch):
    """Figures are built but not turned into pixels, which is most of a report's time."""
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)


@pytest.fixture
def tables_only(monkeypatch):
    for name in ("weight_figure", "trade_off_figure", "training_figure", "lead_figure"):
        monkeypatch.setattr(sections.score_figures, name, lambda *_: "")
