import pytest


@pytest.fixture(autouse=True)
def always_in_a_private_home(private_home):
    """These tests' commands would otherwise read, or make, the user's own secret."""
