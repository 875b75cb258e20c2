import pytest


@pytest.fixture
def two(site):
    site.drop("a.csv", 1)
    site.drop("b.csv", 2)
    return site
