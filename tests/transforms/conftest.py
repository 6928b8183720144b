import pytest


@pytest.fixture(autouse=True)
def _as_users_run_it(stock_beam):
    """Users' own pipelines run on a Beam that we have not changed."""
