import pytest

from acp_client.process.command import resolve_for_windows, windows_command_line
from acp_client.transport.stdio import StdioTransport

SHIM = 'IF EXIST "%dp0%\\node.exe" SET x=1\r\n"%_prog%"  "%dp0%\\node_modules\\a\\{}" %*\r\n'


@pytest.mark.parametrize(
    ("argv", "options", "error", "expected"),
    [
        ([], {}, ValueError, "The command is empty"),
        ([""], {}, ValueError, "The command is empty"),
        ("agent acp", {}, TypeError, "must be a list"),
        (["agent", 8080], {}, TypeError, "Item 1 of the command must be a string"),
        (["agent", "a\0b"], {}, ValueError, "NUL"),
        (["agent"], {"cwd": 1}, TypeError, "cwd must be a string"),
        (["agent"], {"env": {"PORT": 1}}, TypeError, r"env\['PORT'\] must be a string"),
        (["agent"], {"env": {"A=b": ""}}, ValueError, "contain '='"),
        (["agent"], {"env": ["A=b"]}, TypeError, "env must map"),
    ],
)
def test_a_bad_command_is_refused_before_anything_starts(argv, options, error, expected):
    with pytest.raises(error, match=expected):
        StdioTransport(argv, **options)


def test_paths_are_accepted(tmp_path):
    transport = StdioTransport([tmp_path / "agent"], cwd=tmp_path)
    assert (transport.argv, transport.cwd) == ([str(tmp_path / "agent")], str(tmp_path))


@pytest.mark.parametrize(("target", "runner"), [("cli.js", ["node.exe"]), ("cli.exe", [])])
def test_an_npm_shim_is_bypassed_so_that_arguments_stay_literal(target, runner, tmp_path):
    (tmp_path / "agent").write_text("#!/bin/sh")
    (tmp_path / "agent.cmd").write_text(SHIM.format(target))
    (tmp_path / "node.exe").touch()
    argv = resolve_for_windows(["agent", "a & b"], None, {"PATH": str(tmp_path)})
    programs = [str(tmp_path / name) for name in (*runner, f"node_modules/a/{target}")]
    assert argv == [*programs, "a & b"]


@pytest.mark.parametrize("argument", ["a&b", '"', "%PATH%", "a\nb", "a|b"])
def test_other_batch_files_get_only_harmless_arguments(argument, tmp_path):
    (tmp_path / "agent.bat").write_text("python agent.py %*")
    environment = {"PATH": str(tmp_path)}
    assert resolve_for_windows(["agent", "acp"], None, environment)[0].endswith("agent.bat")
    with pytest.raises(ValueError, match="batch file"):
        resolve_for_windows(["agent", argument], None, environment)


def test_a_line_for_cmd_is_not_escaped_as_an_argument():
    assert windows_command_line(["cmd.exe", "/d", "/s", "/c", 'echo "a"']).endswith('"echo "a""')
    assert windows_command_line(["agent.exe", 'a "b"']) == r'agent.exe "a \"b\""'
