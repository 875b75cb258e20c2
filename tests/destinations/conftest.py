import pytest

from tests.support.mariadb import mariadb, mariadb_port  # noqa: F401
from tests.support.places import Place


@pytest.fixture
def place(request, tmp_path):
    return Place(request.param, request, tmp_path)
