"""A `.env` whose secrets could not be taken in does not count as read."""

from pathlib import Path

import pytest

from responses_relay.proxy import env_file
from responses_relay.proxy.secret_variables import SecretVariables


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / ".env"


def test_an_env_file_that_once_failed_to_open_is_tried_again(file, monkeypatch):
    def too_many_files(*_):
        raise OSError("Too many open files")

    file.write_text("A_TOKEN=first-secret-1\n")
    secrets = SecretVariables()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", too_many_files)
        assert "first-secret-1" not in secrets.current().values
    assert "first-secret-1" in secrets.current().values


def test_an_env_file_that_is_too_large_is_refused_each_time_until_it_changes(file):
    file.write_text("#" * (env_file.LARGEST + 1))
    secrets = SecretVariables()
    for _ in range(2):
        with pytest.raises(env_file.EnvFileError, match="is larger than"):
            secrets.read_nearest(file.parent)
    file.write_text("A_TOKEN=first-secret-1\n")
    secrets.read_nearest(file.parent)
    assert "first-secret-1" in secrets.current().values


def test_an_env_file_that_is_too_large_gets_one_warning(file, caplog):
    file.write_text("#" * (env_file.LARGEST + 1))
    secrets = SecretVariables()
    secrets.current()
    secrets.current()
    assert caplog.text.count("known only by their shapes") == 1
