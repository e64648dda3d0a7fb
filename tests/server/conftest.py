import pytest

from support.rooms import RoomHarness


@pytest.fixture(scope="session", autouse=True)
def state_directory(tmp_path_factory):
    """Keep the token that a server generates out of the user's home directory."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture
def harness(tmp_path, monkeypatch):
    """A room that is recorded in `tmp_path`."""
    return RoomHarness(tmp_path, monkeypatch, is_recording=True)
