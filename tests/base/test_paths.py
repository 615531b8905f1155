import os
from pathlib import Path

from acp_client.base.paths import find_program, user_folder


def test_a_program_in_the_current_folder_is_found_only_by_its_path(tmp_path, monkeypatch):
    name = "tool.cmd" if os.name == "nt" else "tool"
    for folder in (tmp_path, tmp_path / "bin"):
        folder.mkdir(exist_ok=True)
        (folder / name).touch(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.pathsep.join([".", ""]))
    assert find_program("tool") is None
    assert os.path.samefile(find_program("./tool"), name)
    monkeypatch.setenv("PATH", os.pathsep.join([".", str(tmp_path / "bin")]))
    assert find_program("tool") == find_program(name) == str(tmp_path / "bin" / name)


def test_no_folder_of_ours_lies_in_the_working_directory(monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda *_, **__: Path("cache"))
    assert user_folder("cache").is_absolute()
