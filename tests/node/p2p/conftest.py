import pytest

from tests.node.p2p.helpers import open_pair


@pytest.fixture
async def pair():
    async with open_pair() as pair:
        yield pair


@pytest.fixture
def clock(mock_clock):
    """Stands still until a test makes it jump, so no deadline depends on the machine's load."""
    return mock_clock
