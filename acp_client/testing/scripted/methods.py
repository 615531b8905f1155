"""How a scripted agent answers each method when its script does not say otherwise: correctly."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable
from typing import Any

from ...errors import (
    AUTH_REQUIRED,
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    NOT_FOUND,
    UNSUPPORTED_VERSION,
    RpcError,
)
from ...protocol.features import Feature
from ...protocol.raw import Raw, strings
from ...rpc.call import CANCEL_REQUEST
from ..script.script import Steps
from . import mcp, spelling
from .job import Job
from .store import SavedSession

PAGE_SIZE = 50
_LONGEST_KEY = 255
_BLOCK_FIELDS = {
    "text": "text",
    "image": "data",
    "audio": "data",
    "resource": "resource",
    "resource_link": "uri",
}


def prepare(job: Job, is_scripted: bool) -> None:
    """Give the steps that run before the answer their session and prompt."""
    peer, params = job.peer, job.params
    session_id, blocks = params.get("sessionId"), params.get("prompt")
    if isinstance(session_id, str) and session_id in peer.sessions:
        job.attach(peer.sessions[session_id])
    elif is_scripted and job.method == "session/new":
        job.attach(peer.store.create(str(params.get("cwd"))))
    if isinstance(blocks, list):
        job.values["prompt"] = "".join(strings(blocks, "text"))


async def serve(job: Job) -> Steps | None:
    """Handle the message, unless that was done or replaced. Return the steps of a turn it began."""
    peer = job.peer
    if job.was_served:
        return None
    job.was_served = True
    if not job.owes_answer:
        _notice(job)
        return None
    if peer.advertised is None and job.method != "initialize":
        raise RpcError(INVALID_REQUEST, "Send initialize first")
    handler, feature, version = _METHODS.get(job.method, (None, None, None))
    if (
        not handler
        or version not in (None, peer.version)
        or (feature and not peer.supports(feature))
    ):
        raise RpcError(METHOD_NOT_FOUND, "Method not found", {"method": job.method})
    if not isinstance(result := await handler(job), dict):
        return result
    job.answer(result)
    return None


def _notice(job: Job) -> None:
    if job.method == "session/cancel":
        for prompt in job.prompts_of(job.params.get("sessionId")):
            prompt.cancel()
    elif job.method == CANCEL_REQUEST:
        for other in job.jobs:
            if other.owes_answer and other.id == job.params.get("requestId"):
                other.cancel()


def _check(is_valid: object, what: str) -> None:
    if not is_valid:
        raise RpcError(INVALID_PARAMS, f"Invalid params: {what}")


def _field(job: Job, name: str, kind: type) -> Any:
    _check(type(job.params.get(name)) is kind, name)
    return job.params[name]


def _is_absolute(path: object) -> bool:
    return isinstance(path, str) and os.path.isabs(path)


def _are_of_types(items: object, *types: str) -> bool:
    return isinstance(items, list) and all(
        isinstance(item, dict) and item.get("type") in types for item in items
    )


def _session(job: Job, *, saved: bool = False) -> SavedSession:
    session_id = _field(job, "sessionId", str)
    session = job.peer.sessions.get(session_id)
    if session is None and saved:
        session = job.peer.store.find(session_id)
    if session is None:
        raise RpcError(NOT_FOUND, "Session not found", {"sessionId": session_id})
    return job.attach(session)


def _check_signed_in(job: Job) -> None:
    if not job.peer.signed_in:
        raise RpcError(AUTH_REQUIRED, "Authentication required")


def _check_setup(job: Job) -> None:
    _check_signed_in(job)
    directories = job.params.get("additionalDirectories") or []
    _check(_is_absolute(job.params.get("cwd")), "cwd")
    _check(isinstance(directories, list) and all(map(_is_absolute, directories)), "directories")
    if job.peer.version == 1 and job.method != "session/resume":
        _field(job, "mcpServers", list)
    if job.peer.version == 2:
        servers = job.params.get("mcpServers") or []
        _check(_are_of_types(servers, "stdio", "http"), "mcpServers")
    prompt = job.params.get("systemPrompt")
    if prompt is not None and job.peer.supports("system_prompt"):
        modes = ["append", *["override"] * job.peer.supports("system_prompt_override")]
        _check(isinstance(prompt, dict) and prompt.get("mode") in modes, "systemPrompt")
        _check(_are_of_types(prompt.get("content"), "text"), "systemPrompt")


def _options(job: Job, session: SavedSession) -> Raw:
    peer = job.peer
    booleans = peer.is_offered("session.configOptions.boolean", in_v2=True)
    return {"configOptions": spelling.config_options(peer.script, session, peer.version, booleans)}


def _greet_servers(job: Job) -> None:
    peer, servers = job.peer, job.params.get("mcpServers")
    kinds = [kind for kind in ("stdio", "http") if f"mcp_{kind}" not in peer.script.without]
    for server in servers if peer.is_process and isinstance(servers, list) else ():
        if isinstance(server, dict) and server.get("type", "stdio") in kinds:
            peer.wire.tasks.start_soon(mcp.greet, server, job.params["cwd"], peer.wire.stderr)


def _open(job: Job, session: SavedSession) -> Raw:
    job.peer.sessions[session.id] = session
    _greet_servers(job)
    modes = spelling.modes(job.peer.script, session) if job.peer.version == 1 else {}
    return modes | _options(job, session)


async def _initialize(job: Job) -> Raw:
    peer, asked = job.peer, _field(job, "protocolVersion", int)
    _check(asked >= 0, "protocolVersion")
    versions = peer.script.versions
    usable = [version for version in versions if version <= asked]
    if not usable and 2 in versions:  # v1 has no such error, and offers its own version
        data = {"requested": asked, "supported": list(versions)}
        raise RpcError(UNSUPPORTED_VERSION, "Unsupported protocol version", data)
    peer.version = max(usable or versions)
    key = "clientCapabilities" if peer.version == 1 else "capabilities"
    peer.client_capabilities = job.params.get(key)
    peer.advertised = spelling.initialize_result(peer.script, peer.version)
    return peer.advertised


async def _login(job: Job) -> Raw:
    _check(job.peer.script.auth and job.params.get("methodId") == spelling.AUTH_METHOD, "methodId")
    job.peer.signed_in = True
    return {}


async def _logout(job: Job) -> Raw:
    job.peer.signed_in = False
    return {}


async def _auth_status(job: Job) -> Raw:
    if not job.peer.script.auth:
        return {"state": "not_required"}
    return {"state": "authenticated" if job.peer.signed_in else "unauthenticated"}


async def _new(job: Job) -> Raw:
    _check_setup(job)
    session = job.session or job.attach(job.peer.store.create(job.params["cwd"]))
    job.peer.store.save(session)
    return {"sessionId": session.id, **_open(job, session)}


async def _restore(job: Job) -> Raw:
    _check_setup(job)
    peer, session = job.peer, _session(job, saved=True)
    cursor = job.params.get("replayFrom") if peer.version == 2 else None
    _check(cursor is None or _are_of_types([cursor], "start"), "replayFrom")
    if job.method == "session/load" or cursor:
        for update in session.history:
            peer.report(session.id, update)
        if peer.version == 2:
            peer.send_update(session.id, {"sessionUpdate": "replay_complete"})
    job.report_state("running" if job.prompts_of(session.id) else "idle")
    return _open(job, session)


async def _list(job: Job) -> Raw:
    cwd, cursor = job.params.get("cwd"), job.params.get("cursor")
    _check(cwd is None or _is_absolute(cwd), "cwd")
    sessions = [s for s in job.peer.store.all() if cwd in (None, s.cwd)]
    ids = [session.id for session in sessions]
    _check(cursor is None or cursor in ids, "cursor")
    start = 0 if cursor is None else ids.index(cursor)
    page = [
        {"sessionId": s.id, "cwd": s.cwd} | ({"title": s.title} if s.title else {})
        for s in sessions[start : start + PAGE_SIZE]
    ]
    rest = ids[start + PAGE_SIZE :]
    return {"sessions": page} | ({"nextCursor": rest[0]} if rest else {})


async def _close(job: Job) -> Raw:
    peer, session_id = job.peer, _field(job, "sessionId", str)
    peer.sessions.pop(session_id, None)
    for prompt in job.prompts_of(session_id):
        prompt.scope.cancel()
    while job.prompts_of(session_id):
        await peer.changed.park()
    return {}


async def _delete(job: Job) -> Raw:
    await _close(job)
    if session := job.peer.store.find(job.params["sessionId"]):
        session.deleted = True
        job.peer.store.save(session)
    return {}


async def _set_title(job: Job) -> Raw:
    session, title = _session(job, saved=True), _field(job, "title", str).strip()
    _check(title, "title")
    session.title = title
    job.peer.store.save(session)
    return {"title": title}


def _configure(job: Job, key: str, value: Any) -> SavedSession:
    session, values = _session(job), job.peer.script.config.get(key, ())
    _check(isinstance(value, bool) if isinstance(values, bool) else value in values, key)
    session.config[key] = value
    job.peer.store.save(session)
    return session


async def _set_mode(job: Job) -> Raw:
    session = _configure(job, "mode", job.params.get("modeId"))
    job.report({"sessionUpdate": "config_option_update", **_options(job, session)}, keep=False)
    return {}


async def _set_config_option(job: Job) -> Raw:
    key, value = _field(job, "configId", str), job.params.get("value")
    session = _configure(job, key, value)
    if key == "mode" and job.peer.version == 1:
        job.report({"sessionUpdate": "current_mode_update", "currentModeId": value}, keep=False)
    return _options(job, session)


async def _prompt(job: Job) -> Raw | Steps:
    _check_signed_in(job)
    peer, session, blocks = job.peer, _session(job), _field(job, "prompt", list)
    _check(blocks or peer.version == 1, "prompt")
    for block in blocks:
        _check(
            isinstance(block, dict) and _BLOCK_FIELDS.get(str(block.get("type"))) in block, "prompt"
        )
        resource = block.get("resource", {"text": ""})
        _check(isinstance(resource, dict) and resource.keys() & {"text", "blob"}, "resource")
    key = job.params.get("idempotencyKey") if peer.version == 2 else None
    _check(key is None or (isinstance(key, str) and 0 < len(key) <= _LONGEST_KEY), "idempotencyKey")
    while key not in session.receipts and job.prompts_of(session.id)[0] is not job:
        await peer.changed.park()
    if key in session.receipts:
        return {"messageId": session.receipts[key]}
    job.in_turn = True
    message_id = session.new_id("message")
    if key:
        session.receipts[key] = message_id
    for block in blocks:
        echo = {"sessionUpdate": "user_message_chunk", "messageId": message_id, "content": block}
        session.history.append(echo)
    steps = peer.script.turn(session.turns, job.values["prompt"])
    session.turns += 1
    peer.store.save(session)
    if peer.version == 2:
        echo = {"sessionUpdate": "user_message", "messageId": message_id, "content": blocks}
        peer.send_update(session.id, echo)
        job.answer({"messageId": message_id})
        job.report_state("running")
    return steps


_Handler = Callable[[Job], Awaitable[Raw | Steps]]

# Each with the feature that gates it, and the only version that has it.
_METHODS: dict[str, tuple[_Handler, Feature | None, int | None]] = {
    "initialize": (_initialize, None, None),
    "authenticate": (_login, None, 1),
    "auth/login": (_login, "logout", 2),
    "logout": (_logout, "logout", 1),
    "auth/logout": (_logout, "logout", 2),
    "auth/status": (_auth_status, "auth_status", None),
    "session/new": (_new, None, None),
    "session/load": (_restore, "load", 1),
    "session/resume": (_restore, "resume", None),
    "session/list": (_list, "list", None),
    "session/close": (_close, "close", None),
    "session/delete": (_delete, "delete", None),
    "session/set_title": (_set_title, "title", None),
    "session/set_mode": (_set_mode, None, 1),
    "session/set_config_option": (_set_config_option, None, None),
    "session/prompt": (_prompt, None, None),
}
