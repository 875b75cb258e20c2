import pytest

from tests.support.direct import Direct


@pytest.fixture
def direct(files, no_backoff):
    files.drop("anchor_0.csv", 0)  # An empty folder would be doubted.
    return Direct(files)
