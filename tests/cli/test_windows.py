import os
import subprocess

from acp_client.testing import Say, ScriptedAgent
from fixtures.command_line import started
from fixtures.systems import windows_only

pytestmark = windows_only


def test_a_prompt_is_not_expanded_and_a_piped_answer_is_utf_8():
    text = "%WORD% $WORD ~ * \u2713"
    env = {k: v for k, v in os.environ.items() if k not in ("PYTHONIOENCODING", "PYTHONUTF8")}
    agent = ScriptedAgent([Say("{{prompt}}")])
    with started("prompt", text, agent=agent, env=env | {"WORD": "secret"}) as process:
        assert process.communicate()[0].decode() == text + "\n"


def test_nul_is_not_a_person():
    with started("prompt", "--", "agent", stdin=subprocess.DEVNULL) as process:
        assert b"The prompt is empty" in process.communicate()[1]
