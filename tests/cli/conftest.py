import pytest

from fixtures.command_line import in_memory


@pytest.fixture
def agents(tmp_path, monkeypatch):
    """Work in an empty folder, with no saved sessions, and name agents that run in memory."""
    for kind in ("state", "cache"):
        monkeypatch.setattr(f"platformdirs.user_{kind}_path", lambda *_, k=kind, **__: tmp_path / k)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return lambda **named: in_memory(monkeypatch, tmp_path, **named)
