import pytest

from tests.support.direct import Direct


@pytest.fixture
def direct(files, no_backoff):
    return Direct(files)
