import pytest

from tests.cli import User


@pytest.fixture
def user(tmp_path, confdir):
    return User(tmp_path, confdir)
