import hashlib
import http.server
import io
import json
import os
import shlex
import stat
import tarfile
import threading
import zipfile

import pytest

from acp_client.agents import archive, install
from acp_client.agents.installed import home, installed_entry
from acp_client.agents.registry import this_machine
from acp_client.testing import Say, ScriptedAgent
from fixtures.command_line import invoke, records
from fixtures.systems import WINDOWS, needs_links

LINK, HARD, FIFO = tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE


def tar(members, compression="gz"):
    """Each member is a file's bytes, or a kind and a target."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=f"w:{compression}") as file:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(data, tuple):
                (info.type, info.linkname), data = data, b""
            info.size, info.mode = len(data), 0o6777
            file.addfile(info, io.BytesIO(data))
    return packed.getvalue()


def zipped(members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as file:
        for name, data in members.items():
            info = zipfile.ZipInfo(name)
            kind, data = (stat.S_IFLNK, data[1]) if isinstance(data, tuple) else (0, data)
            info.external_attr = (kind | 0o6777) << 16
            file.writestr(info, data)
    return packed.getvalue()


@pytest.fixture(scope="module")
def server():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked += 1
            self.send_response(200)
            self.send_header("Content-Length", len(server.body) + 9 * ("cut" in self.path))
            self.end_headers()
            self.wfile.write(server.body)

        def log_message(self, *args):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def offer(server, tmp_path, monkeypatch):
    """Put one agent in a registry, and return the flags that name that registry."""
    monkeypatch.setattr("platformdirs.user_data_path", lambda *_, **__: tmp_path / "data")
    monkeypatch.setenv("ACP_CLIENT_CONFIG", os.devnull)

    def offer(name, body, scheme="http", **build):
        server.body, server.asked = body, 0
        url = f"{scheme}://127.0.0.1:{server.server_port}/{name}"
        build = {"archive": url, "cmd": "./bin/run", **build}
        agent = {
            "id": "mine",
            "version": "1.2",
            "distribution": {"binary": {this_machine(): build}},
        }
        (tmp_path / "registry.json").write_text(json.dumps({"agents": [agent]}))
        return "--registry", tmp_path / "registry.json"

    return offer


def program():
    return installed_entry("mine").command[0]


def test_an_agent_is_fetched_only_by_install_and_then_runs_without_the_registry(offer, server):
    argv = ScriptedAgent([Say("installed")]).argv()
    name = "bin/run.cmd" if WINDOWS else "bin/run"
    body = tar({name: b'@"%PROGRAM%" %*' if WINDOWS else b'#!/bin/sh\nexec "$PROGRAM" "$@"'})
    digest = hashlib.sha256(body).hexdigest().upper()
    flags = offer(
        "a.tar.gz", body, sha256=digest, cmd=name, args=argv[1:], env={"PROGRAM": argv[0]}
    )
    assert "acp-client install mine" in invoke("prompt", "hi", "-a", "mine", *flags).stderr
    assert server.asked == 0
    assert "SHA-256 is the registry's" in invoke("install", "mine", *flags).stderr
    assert invoke("prompt", "hi", "-a", "mine").stdout == "installed\n"
    row = records(invoke("agents", "--json").stdout)[-1]
    assert (row["name"], row["status"]) == ("mine", "installed")
    assert shlex.split(row["command"])[0] == program()
    assert invoke("install", "mine", "--remove").exit_code == 0
    assert (list(home().iterdir()), invoke("install", "mine", "--remove").exit_code) == ([], 2)


FILES = {"./lib/real": b"code", "bin/run": (LINK, "../lib/real")}


@pytest.mark.parametrize(
    ("name", "body"),
    [
        pytest.param("a.tgz?v=1", tar(FILES), marks=needs_links),
        ("a.tar.bz2", tar({"real": b"code", "bin/run": (HARD, "real")}, "bz2")),
        pytest.param("a.ZIP", zipped(FILES), marks=needs_links),
        ("a.zip", zipped({"bin\\run": b"code"})),
        ("a-linux", b"code"),
    ],
    ids=["tar", "hard link", "zip", "zip from windows", "bare"],
)
def test_each_format_gives_a_program_without_special_rights(offer, name, body):
    assert "no checksum" in invoke("install", "mine", *offer(name, body)).stderr
    with open(program(), "rb") as file:
        assert file.read() == b"code"
    assert WINDOWS or stat.S_IMODE(os.stat(program()).st_mode) == 0o755


def test_a_new_version_replaces_the_old_but_a_wrong_checksum_leaves_it(offer):
    invoke("install", "mine", *offer("a", b"one"))
    old = program()
    result = invoke("install", "mine", *offer("a", b"two", sha256="0" * 64))
    assert (result.exit_code, "the registry says 0000" in result.stderr) == (1, True)
    assert (program(), len(os.listdir(home() / "mine"))) == (old, 2)
    invoke("install", "mine", *offer("a", b"two"))
    assert (os.path.exists(program()), os.path.exists(old)) == (True, False)


@pytest.mark.parametrize("pack", [tar, zipped])
@pytest.mark.parametrize(
    "members",
    [
        {"../../../../victim": b"x"},
        {"TMP/victim": b"x"},
        {"..\\..\\..\\..\\victim": b"x"},
        pytest.param({"out": (LINK, "TMP"), "out/victim": b"x"}, marks=needs_links),
        pytest.param({"out": (LINK, "TMP"), "out/new": (LINK, "x")}, marks=needs_links),
        {"bin/run": (LINK, "TMP/victim")},
        pytest.param({"a/b": (LINK, ".."), "c": (LINK, "a/b/..")}, marks=needs_links),
    ],
)
def test_an_archive_touches_nothing_outside_its_folder(offer, tmp_path, pack, members):
    (victim := tmp_path / "victim").write_text("mine")
    victim.chmod(0o600)
    mode = victim.stat().st_mode

    def here(text):
        return text.replace("TMP", str(tmp_path))

    members = {
        here(name): (data[0], here(data[1])) if isinstance(data, tuple) else data
        for name, data in ({"bin/run": b"code"} | members).items()
    }
    result = invoke(
        "install", "mine", *offer("a.zip" if pack is zipped else "a.tgz", pack(members))
    )
    assert (result.exit_code, list(home().iterdir())) == (1, [])
    assert (victim.read_text(), victim.stat().st_mode) == ("mine", mode)
    assert sorted(os.listdir(tmp_path)) == ["data", "registry.json", "victim"]


@pytest.mark.parametrize(
    ("name", "body", "build", "cause"),
    [
        ("a.tgz", tar({"bin/run": (HARD, "../../registry.json")}), {}, "not a file"),
        ("a.tgz", tar({"bin/run": (FIFO, "")}), {}, "not a file"),
        ("a.tgz", tar({"other": b""}), {}, "has no './bin/run'"),
        ("a.tgz", tar({"bin/run": bytes(9000)}), {}, "holds over"),
        ("a.tgz", tar(FILES)[:-40], {}, "damaged"),
        ("a.tgz", tar(FILES)[:-8] + bytes(8), {}, "damaged"),
        ("a.tar.xz", tar(FILES, "xz")[:-30] + bytes(30), {}, "damaged"),
        ("a.zip", b"<html>", {}, "damaged"),
        ("a", bytes(9000), {}, "over the limit"),
        ("cut", b"code", {}, "ended after 4 of 13"),
        ("a.dmg", b"", {}, "installer"),
        ("a", b"", {"cmd": "../run"}, "outside"),
        ("a", b"", {"scheme": "ftp"}, "over https"),
        ("a", b"", {"sha256": ""}, "64 hexadecimal"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_download_names_its_cause(offer, monkeypatch, name, body, build, cause):
    monkeypatch.setattr(archive, "MAX_BYTES", 8000)
    monkeypatch.setattr(install, "MAX_BYTES", 8000)
    result = invoke("install", "mine", *offer(name, body, **build))
    assert result.exit_code and cause in result.stderr
    assert installed_entry("mine") is None
