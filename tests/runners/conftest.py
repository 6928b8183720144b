import pytest


@pytest.fixture(autouse=True)
def _on_stock_beam(stock_beam):
    """Here the runner is the point."""
