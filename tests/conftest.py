import signal

import pytest

pytest.register_assert_rewrite("fixtures.stacks")

# A background job inherits an ignored SIGINT, and would pass it on to all that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def no_timeout_from_the_developers_shell(monkeypatch):
    monkeypatch.delenv("ACP_CLIENT_TIMEOUT_MS", raising=False)


@pytest.fixture(autouse=True)
def user_folders_of_the_tests_own(monkeypatch, tmp_path_factory):
    for kind in ("CACHE", "STATE", "DATA"):
        monkeypatch.setenv(f"XDG_{kind}_HOME", str(tmp_path_factory.getbasetemp() / kind.lower()))
    for kind in ("APPDATA", "LOCAL_APPDATA"):
        monkeypatch.setenv(f"WIN_PD_OVERRIDE_{kind}", str(tmp_path_factory.getbasetemp() / kind))
