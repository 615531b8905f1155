import errno
import os
import threading

import orjson
import pytest
import trio
from hypothesis import given, settings, strategies as st

from acp_client.base.limits import Limits
from acp_client.engine.workspace import Workspace
from acp_client.errors import INTERNAL_ERROR, INVALID_PARAMS, NOT_FOUND, RpcError
from acp_client.host.context import Host
from acp_client.host.files import FileService, LocalFiles, _lines
from acp_client.runtime.trio_runtime import TrioRuntime
from fixtures.processes import until
from fixtures.systems import WINDOWS, needs_fifos, needs_links


@pytest.fixture
def root(tmp_path):
    for name in ("work", "extra", "work-secrets"):
        (tmp_path / name).mkdir()
    (tmp_path / "work-secrets/key").write_text("secret")
    return tmp_path / "work"


class Agent:
    """Calls the handlers as an agent's requests would."""

    def __init__(self, root, files=None, **limits):
        workspace = Workspace("s", root, (root, root.parent / "extra"))
        limits = Limits(**limits)
        files = LocalFiles() if files is None else files
        self.service = FileService(files, lambda params: workspace, Host(TrioRuntime(), limits))

    async def call(self, method, **params):
        result = await self.service.handlers()[method].function({"sessionId": "s", **params})
        return orjson.loads(orjson.dumps(result))

    async def read(self, path, **params):
        return (await self.call("fs/read_text_file", path=str(path), **params))["content"]

    async def write(self, path, content):
        assert await self.call("fs/write_text_file", path=str(path), content=content) == {}


async def refused(call, text, code=INVALID_PARAMS):
    with pytest.raises(RpcError, match=text) as caught:
        await call
    assert caught.value.code == code


class Editor:
    def __init__(self, buffers):
        self.buffers = buffers

    def read_text(self, path):
        return self.buffers.get(path)

    async def write_text(self, path, text):
        if path not in self.buffers:
            return False
        self.buffers[path] = text


async def test_a_missing_file_is_not_found_and_then_created_with_its_folders(root):
    agent, path = Agent(root), root / "a/b/new.txt"
    await refused(agent.read(path), "no such file", NOT_FOUND)
    await agent.write(path, "é\n")
    assert path.read_bytes() == "é\n".encode()
    (root / "plain").touch()
    assert path.stat().st_mode == (root / "plain").stat().st_mode
    assert os.listdir(path.parent) == ["new.txt"]


async def test_missing_files_can_read_as_empty_but_only_inside_the_roots(root):
    agent = Agent(root)
    agent.service.missing_reads_empty = True
    assert await agent.read(root / "new") == ""
    await refused(agent.read(root.parent / "new"), "outside")


THROUGH_LINKS = ["link", "dangling", "folder/key", "folder/new", "missing/../link"]
if not WINDOWS:  # which takes `..` out before it looks at the disk
    THROUGH_LINKS += ["folder/../new", "loop", "loop/../link", "missing/../loop/../folder/key"]


@pytest.mark.parametrize(
    "name",
    [
        "../work-secrets/key",
        *(pytest.param(name, marks=needs_links) for name in THROUGH_LINKS),
        "nul\0",
        pytest.param("a/" * 50_000, id="endless"),
    ],
)
@pytest.mark.parametrize("editor", [False, True])
async def test_no_path_leads_out_of_the_roots(root, name, editor):
    outside = root.parent / "work-secrets"
    (root / "link").symlink_to(outside / "key")
    (root / "dangling").symlink_to(outside / "new")
    (root / "folder").symlink_to(outside)
    (root / "loop").symlink_to("loop")
    agent = Agent(root, Editor({outside / "key": "secret"}) if editor else None)
    await refused(agent.read(f"{root}/{name}"), "outside")
    await refused(agent.write(f"{root}/{name}", "x"), "outside")
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"key": "secret"}


@needs_links
async def test_links_that_stay_inside_work_and_remain_links(root):
    target = root.parent / "extra/target"
    (root / "link").symlink_to(target)
    await Agent(root).write(root / "link", "one")
    os.link(target, root / "twin")
    for text in ("a longer text", "short"):
        await Agent(root).write("link", text)
        assert await Agent(root).read(root / "twin") == text
    assert (root / "link").is_symlink()


@pytest.mark.parametrize("data", [b"a\r\nb\r\n", b"\xef\xbb\xbfa\r\n", b"a\rb\n\x0c\x00", b""])
async def test_writing_back_what_was_read_changes_no_byte_and_no_mode(root, data):
    agent, path = Agent(root), root / "file"
    path.write_bytes(data)
    path.chmod(0o751)
    os.utime(path, (1, 1))
    mode = path.stat().st_mode
    text = await agent.read(path)
    assert not text.startswith("\ufeff")
    await agent.write(path, text)
    assert (path.read_bytes(), path.stat().st_mode) == (data, mode)
    assert path.stat().st_mtime > 1


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
async def test_a_file_that_is_not_utf8_is_refused(root, encoding):
    (root / "file").write_text("café", encoding)
    await refused(Agent(root).read(root / "file"), "not UTF-8")


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"line": 2}, "b\u2028b\x0cb\rb\nc"),
        ({"line": 0, "limit": 1}, "a\r\n"),
        ({"line": 3, "limit": 2**32 - 1}, "c"),
        ({"line": 4}, ""),
        ({"limit": 0}, ""),
    ],
)
async def test_only_a_line_feed_ends_a_line(root, params, expected):
    text = "a\r\nb\u2028b\x0cb\rb\nc"
    (root / "file").write_bytes(text.encode())
    assert await Agent(root).read(root / "file", **params) == expected
    assert await Agent(root, Editor({root / "x": text})).read(root / "x", **params) == expected


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.text("a\n\r\u2028"), st.integers(1, 5))
def test_pages_of_lines_add_up_to_the_text(text, size):
    assert "".join(_lines(text, line, size) for line in range(1, len(text) + 2, size)) == text


@needs_fifos
async def test_only_regular_files_are_served(root):
    os.mkfifo(root / "fifo")
    for path, reason in ((root / "fifo", "not a regular file"), (root, "a folder")):
        await refused(Agent(root).read(path), reason)
        await refused(Agent(root).write(path, "x"), reason)


@pytest.mark.parametrize("editor", [False, True])
async def test_the_size_limit_counts_bytes_both_ways(root, editor):
    (root / "big").write_text("ééé", "utf-8")
    agent = Agent(root, Editor({root / "big": "ééé"}) if editor else None, max_file_bytes=4)
    await refused(agent.read(root / "big"), "max_file_bytes")
    await refused(agent.write(root / "big", "ààà"), "max_file_bytes")
    await agent.write(root / "small", "éé")
    assert await agent.read(root / "small") == "éé"


async def test_a_read_only_file_is_not_replaced(root):
    (root / "file").write_text("old")
    (root / "file").chmod(0o444)
    await refused(Agent(root).write(root / "file", "new"), "read-only")
    assert (root / "file").read_text() == "old"


async def test_writing_is_offered_only_where_it_is_allowed(root):
    class Viewer:
        def read_text(self, path):
            return None

    for files in (LocalFiles(read_only=True), Viewer()):
        assert list(Agent(root, files).service.handlers()) == ["fs/read_text_file"]
    for files in ("yes", root, LocalFiles):
        with pytest.raises(TypeError, match="files must be"):
            Agent(root, files)


async def test_a_failed_write_leaves_the_old_file_and_no_draft(root, monkeypatch):
    def disk_full(fd):
        raise OSError(errno.ENOSPC, "No space left on device")

    (root / "file").write_text("old")
    monkeypatch.setattr(os, "fsync", disk_full)
    await refused(Agent(root).write(root / "file", "new"), "No space", INTERNAL_ERROR)
    assert {path.name: path.read_text() for path in root.iterdir()} == {"file": "old"}


async def test_an_abandoned_write_never_lands(root, monkeypatch):
    writing, mount = threading.Event(), threading.Event()
    (root / "file").write_text("old")
    monkeypatch.setattr(os, "fsync", lambda fd: (writing.set(), mount.wait()))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(Agent(root).write, root / "file", "new")
        await until(writing.is_set)
        nursery.cancel_scope.cancel()
        mount.set()
    await until(lambda: os.listdir(root) == ["file"])
    assert (root / "file").read_text() == "old"


async def test_an_editor_serves_its_buffers_and_leaves_the_rest_to_the_disk(root):
    (root / "open").write_text("saved")
    editor = Editor({root / "open": "unsaved"})
    agent = Agent(root, editor)
    assert await agent.read(root / "sub/../open") == "unsaved"
    await agent.write(root / "open", "")
    await agent.write(root / "closed", "on disk")
    assert editor.buffers == {root / "open": ""}
    assert await agent.read(root / "open") == ""
    assert (root / "open").read_text() == "saved"
    assert await agent.read(root / "closed") == "on disk"


async def test_malformed_params_are_refused(root):
    await refused(Agent(root).call("fs/read_text_file", path=5), "path")
    await refused(Agent(root).call("fs/write_text_file", path=str(root / "x")), "content")
    assert os.listdir(root) == []
