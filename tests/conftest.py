import signal

import pytest

pytest.register_assert_rewrite("fixtures.stacks")

# A background job inherits an ignored SIGINT, and would pass it on to all that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def no_timeout_from_the_developers_shell(monkeypatch):
    monkeypatch.delenv("ACP_CLIENT_TIMEOUT_MS", raising=False)


@pytest.fixture(autouse=True)
def a_cache_of_the_tests_own(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
