import os
import sys

import trio
import trio.testing

from acp_client.cli.terminal.keyboard import Keyboard


async def test_a_line_typed_while_a_question_is_being_shown_answers_it(monkeypatch, nursery):
    async def chat():
        prompts.append(await keyboard.line())

    async def show():
        os.write(keys, b"no\n")
        await trio.sleep(0.2)

    reading, keys = os.pipe()
    with open(reading) as stdin, open(keys, "wb"):
        monkeypatch.setattr(sys, "stdin", stdin)
        keyboard, prompts = Keyboard(), []
        nursery.start_soon(chat)
        await trio.testing.wait_all_tasks_blocked()
        with trio.fail_after(30):
            assert await keyboard.line(show=show) == "no"
        assert not prompts
        os.write(keys, b"go\n")
        while not prompts:
            await trio.sleep(0.01)
    assert prompts == ["go"]
