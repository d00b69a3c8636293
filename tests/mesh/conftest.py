import pytest

from tests.mesh.federation import Federation


@pytest.fixture
def federation():
    return Federation()


@pytest.fixture
def chain(federation):
    """A university, its department, and a machine of two slots."""
    university = federation.node("university")
    department = federation.node("department", parent=university)
    machine = federation.node("machine", 2, parent=department, role="volunteer")
    return university, department, machine
