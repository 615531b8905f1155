"""Carries out a script's steps. Every step that sends waits until the client has room for it."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Mapping

import trio

from ...errors import RpcError
from ...protocol.raw import Raw, obj
from ..script import steps as s
from . import methods, spelling
from .job import Job

_OPTIONS = {"allow": "allow_once", "always": "allow_always", "reject": "reject_once"}
_FLOOD_BATCH = 100


async def perform(job: Job, steps: Iterable[s.Step]) -> None:
    for step in steps:
        await _perform(job, step)
        await job.peer.wire.drain()


async def serve_normally(job: Job) -> None:
    """Handle the message as if no steps came before it. A prompt then runs its turn's steps."""
    try:
        if (turn := await methods.serve(job)) is not None:
            await perform(job, turn)
            job.stop("end_turn")
    except RpcError as error:
        job.fail(error.code, error.message, error.data)


async def _perform(job: Job, step: s.Step) -> None:
    peer, wire = job.peer, job.peer.wire
    match step:
        case s.Say(text, times):
            job.chunk("agent_message_chunk", job.text(text) * times)
        case s.Think(text):
            job.chunk("agent_thought_chunk", job.text(text))
        case s.CallTool():
            await _call_tool(job, step)
        case s.AskPermission(title, allowed, refused, kind, options):
            call = {"toolCallId": job.new_id("call"), "title": job.text(title), "kind": kind}
            await perform(job, allowed if await _is_allowed(job, call, options) else refused)
        case s.ReadFile(path, line, limit):
            if peer.is_offered("fs.readTextFile", in_v2=False):
                await _ask(job, "fs/read_text_file", path=_path(job, path), line=line, limit=limit)
        case s.WriteFile(path, content):
            if peer.is_offered("fs.writeTextFile", in_v2=False):
                content = job.text(content)
                await _ask(job, "fs/write_text_file", path=_path(job, path), content=content)
        case s.RunTerminal():
            if peer.is_offered("terminal", in_v2=False):
                await _run_terminal(job, step)
        case s.Elicit():
            await _elicit(job, step)
        case s.Plan(entries, done):
            statuses = itertools.chain(
                ["completed"] * done, ["in_progress"], itertools.repeat("pending")
            )
            items = [
                {"content": job.text(entry), "priority": "medium", "status": status}
                for entry, status in zip(entries, statuses, strict=False)
            ]
            job.report({"sessionUpdate": "plan", "entries": items})
        case s.Usage(used, size, cost):
            spent = {} if cost is None else {"cost": {"amount": cost, "currency": "USD"}}
            job.report({"sessionUpdate": "usage_update", "used": used, "size": size, **spent})
        case s.Sleep(seconds):
            await trio.sleep(seconds)
        case s.Stall():
            await trio.sleep_forever()
        case s.WaitFor(method):
            while not peer.unclaimed[method]:
                await peer.changed.park()
            peer.unclaimed[method] -= 1
        case s.Repeat(steps, times, every):
            for number in itertools.islice(itertools.count(), times):
                await trio.sleep(every)
                job.values["n"] = number
                await perform(job, steps)
        case s.Flood(times, text):
            for number in range(times):
                job.values["n"] = number
                job.chunk("agent_message_chunk", job.text(text), keep=False)
                if number % _FLOOD_BATCH == 0:
                    await wire.drain()
        case s.Background(steps):
            wire.tasks.start_soon(perform, job, steps)
        case s.Once(steps):
            if peer.store.claim(repr(step)):
                await perform(job, steps)
        case s.Stop(reason):
            job.stop(reason)
        case s.Fail(message, code, data):
            job.fail(code, job.text(message), job.fill(data))
        case s.Reply(None):
            await serve_normally(job)
        case s.Reply(result):
            if job.peer.version == 1:
                job.leave_turn()
            if job.method == "session/new" and job.session is not None:
                peer.sessions[job.session.id] = job.session
            job.answer(job.fill(result))
        case s.NoReply():
            job.was_served, job.owes_answer = True, False
            job.leave_turn()
        case s.IgnoreCancel():
            job.ignores_cancel = True
        case s.StopReading(seconds):
            wire.deaf_until = trio.current_time() + seconds
        case s.Crash(code, stderr):
            if job.session is not None:
                peer.store.save(job.session)
            wire.stderr(job.text(stderr))
            await wire.exit(code)
        case s.SendUpdate(update, session):
            peer.send_update(job.fill(session), job.fill(update))
        case s.SendRequest(method, params, request_id, wait):
            if wait:
                _note(job, await peer.ask(method, job.fill(params), job.fill(request_id)))
            else:
                peer.post(method, job.fill(params), job.fill(request_id))
        case s.SendNotification(method, params):
            wire.send(method=method, **({} if params is None else {"params": job.fill(params)}))
        case s.SendBytes(data, times):
            wire.write(job.text(data).encode(errors="surrogateescape") * times)
        case s.WriteStderr(text, times):
            wire.stderr(job.text(text) * times)
        case _:
            raise TypeError(f"A scripted agent cannot perform {step!r}.")


def _path(job: Job, path: str) -> str:
    return os.path.join(job.values.get("cwd", ""), job.text(path))


def _present(**fields: object) -> Raw:
    return {key: value for key, value in fields.items() if value is not None}


def _note(job: Job, response: Raw) -> Raw:
    """Return a response's result, whose fields later steps can use. An error gives none."""
    result = obj(response.get("result"))
    job.values |= result
    return result


async def _ask(job: Job, method: str, **fields: object) -> Raw:
    params = _present(sessionId=job.values.get("session"), **fields)
    return _note(job, await job.peer.ask(method, params))


async def _ask_a_person(job: Job, method: str, **fields: object) -> Raw:
    if job.in_turn:
        job.report_state("requires_action")
    result = await _ask(job, method, **fields)
    if job.in_turn:
        job.report_state("running")
    return result


async def _is_allowed(job: Job, call: Raw, options: Mapping[str, str] | None) -> bool:
    kinds = _OPTIONS if options is None else options
    offered = [
        {"optionId": key, "name": kind.replace("_", " ").capitalize(), "kind": kind}
        for key, kind in kinds.items()
    ]
    subject = spelling.permission_params(call, job.peer.version)
    result = await _ask_a_person(job, "session/request_permission", options=offered, **subject)
    outcome = obj(result.get("outcome"))
    if outcome.get("outcome") != "selected":
        return False
    return kinds.get(str(outcome.get("optionId")), "").startswith("allow")


async def _call_tool(job: Job, step: s.CallTool) -> None:
    call_id = job.new_id("call") if step.id is None else job.text(step.id)
    path = None if step.path is None else _path(job, step.path)
    call = _present(
        toolCallId=call_id,
        title=job.text(step.title),
        name=step.kind,
        kind=step.kind,
        rawInput=job.fill(step.input),
        locations=path and [{"path": path}],
    )

    def patch(status: str, content: list[Raw] | None = None) -> None:
        fields = _present(toolCallId=call_id, status=status, content=content or None)
        job.report({"sessionUpdate": "tool_call_update", **fields})

    job.report({"sessionUpdate": "tool_call", **call, "status": "pending"})
    job.open_tool_calls.append(call_id)
    if step.ask and not await _is_allowed(job, call, None):
        job.open_tool_calls.remove(call_id)
        return patch("failed")
    patch("in_progress")
    await perform(job, step.steps)
    if step.status is not None:
        content: list[Raw] = []
        if step.output is not None:
            text = {"type": "text", "text": job.text(step.output)}
            content.append({"type": "content", "content": text})
        if step.diff is not None:
            content.append(
                _present(type="diff", path=path, oldText=step.diff[0], newText=step.diff[1])
            )
        job.open_tool_calls.remove(call_id)
        patch(step.status, content)


async def _run_terminal(job: Job, step: s.RunTerminal) -> None:
    command, args = job.text(step.command), [job.text(arg) for arg in step.args] or None
    created = await _ask(
        job, "terminal/create", command=command, args=args, outputByteLimit=step.output_limit
    )
    if terminal_id := created.get("terminalId"):
        try:
            await _ask(job, "terminal/wait_for_exit", terminalId=terminal_id)
            await _ask(job, "terminal/output", terminalId=terminal_id)
        except trio.Cancelled:
            params = {"sessionId": job.values.get("session"), "terminalId": terminal_id}
            job.peer.post("terminal/release", params)
            raise
        await _ask(job, "terminal/release", terminalId=terminal_id)


async def _elicit(job: Job, step: s.Elicit) -> None:
    mode = "form" if step.url is None else "url"
    if not job.peer.is_offered(f"elicitation.{mode}"):
        return
    fields: Raw = {"mode": mode, "message": job.text(step.message)}
    if "session" not in job.values:
        fields["requestId"] = job.id
    if step.url is None:
        properties = step.properties or {"answer": {"type": "string"}}
        fields["requestedSchema"] = {"type": "object", "properties": properties}
    else:
        name = job.new_id(f"{job.values.get('session', job.id)}-visit")
        fields |= {"url": job.text(step.url), "elicitationId": name}
    result = await _ask_a_person(job, "elicitation/create", **fields)
    if step.url is not None and result.get("action") == "accept":
        job.peer.wire.send(method="elicitation/complete", params={"elicitationId": name})
