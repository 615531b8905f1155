import pytest

pytest.register_assert_rewrite("fixtures.stacks")


@pytest.fixture(autouse=True)
def no_timeout_from_the_developers_shell(monkeypatch):
    monkeypatch.delenv("ACP_CLIENT_TIMEOUT_MS", raising=False)
