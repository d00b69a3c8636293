import pytest

from tests.grid import Grid


@pytest.fixture
def grid(tmp_path):
    with Grid(tmp_path / "grid") as grid:
        yield grid


@pytest.fixture(scope="session")
def _lone_grid(tmp_path_factory):
    with Grid(tmp_path_factory.mktemp("lone")) as grid:
        yield grid.up("lone", slots=2)


@pytest.fixture
def lone(_lone_grid):
    """A running node with two slots and no links, shared by the tests that only give it jobs."""
    yield _lone_grid
    for job in _lone_grid.client.jobs():
        if job["ended"] is None:
            _lone_grid.client.cancel(job["id"])
    print(_lone_grid.logs())
