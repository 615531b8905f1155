"""The flags that say what an agent may do. Without one, it is refused everything."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeAlias

import attrs
import click

from ...base.paths import is_url
from ...host.permissions import allow_all, deny_all
from ..base.ending import checking_input
from .target import Target

if TYPE_CHECKING:
    from ...api.options import ClientOptions, StrPath
    from ...host.permissions import Policy
    from ...host.rules import Rules

Command: TypeAlias = Callable[..., object]


@attrs.frozen
class Grants:
    """What the flags let an agent do."""

    permissions: str | None = None
    rules: Rules | None = None
    files: bool = False
    terminals: bool = False
    sandbox: bool = False

    def advice(self, is_person: bool = False) -> str:
        """Return what to tell a user after a refusal. One who was asked needs no advice."""
        if self.rules is not None:
            return "The rules of --rules come first, and --permissions decides the rest."
        if self.permissions in ("ask", "allow") or (self.permissions is None and is_person):
            return ""
        wider = "allow" if self.permissions == "edits" else "edits or allow"
        return f"To approve more, pass --permissions {wider}, or --rules."

    def options(
        self,
        target: Target,
        folders: Sequence[StrPath] = (),
        asked: ClientOptions | None = None,
    ) -> ClientOptions:
        """Return the options for sessions in `folders`. `asked` has a person's handlers, if any."""
        options: ClientOptions = {**(asked or {}), "files": self.files, "terminals": self.terminals}
        if policy := self._policy(options.pop("permissions", None)):
            options["permissions"] = policy
        if self.sandbox:
            from ...host.confinement import sandbox_for

            cwd = target.options.get("cwd")
            if (named := target.options.get("config")) is not None:
                from ...agents.config import load_config

                config, agent = load_config(named), target.agent
                name = agent if isinstance(agent, str) and not is_url(agent) else None
                policy = config.policy(name, policy)
                cwd = cwd or (config.entry(name).cwd if name else None)
            options["sandbox"] = sandbox_for(policy, folders or [cwd or "."])
        return options

    def _policy(self, person: Policy | None) -> Policy | None:
        """None leaves it to the config file's rules, without which all is refused."""
        word = self.permissions
        last = {None: person, "ask": person, "allow": allow_all, "deny": deny_all}.get(word)
        if (
            self.rules is None
            and word not in ("reads", "edits")
            and (last is not person or not person)
        ):
            return last
        from ...host.rules import Rules, allow_edits, allow_reads

        presets = {"reads": allow_reads.rules, "edits": allow_edits.rules}
        own = self.rules.rules if self.rules else ()
        return Rules(own + presets.get(word or "", ()), ask=last)


def _read_rules(
    context: click.Context, flag: click.Parameter, paths: Sequence[str]
) -> Rules | None:
    if not paths:
        return None
    from ...agents.rules_file import load_rules
    from ...host.rules import Rules

    with checking_input():
        return Rules(tuple(rule for path in paths for rule in load_rules(path).rules))


def grant_flags(default: str, *, ask: bool = True) -> Callable[[Command], Command]:
    """Add the flags to a command's function, which gets them as one argument, `grants`."""
    flags = [
        click.option(
            "--permissions",
            type=click.Choice(["deny", "reads", "edits", "allow", *["ask"] * ask]),
            help="How to answer the agent's requests that no rule covers. `reads` allows reading "
            f"and searching in its folder, and `edits` changing files there too.  "
            f"[default: {default}]",
        ),
        click.option(
            "--rules",
            metavar="FILE",
            multiple=True,
            callback=_read_rules,
            help="Allow and deny by kind, path, tool and command, as this TOML file says.",
        ),
        click.option(
            "--sandbox",
            is_flag=True,
            help="Have the system enforce the policy: the agent can write only where it allows "
            "changes, and cannot read what a rule denies.",
        ),
        click.option(
            "--files", is_flag=True, help="Read and write files for the agent, in its folder."
        ),
        click.option("--terminals", is_flag=True, help="Run commands for the agent."),
    ]

    def decorate(function: Command) -> Command:
        @wraps(function)
        def command(*args: object, **given: Any) -> object:
            grants = Grants(**{name: given.pop(name) for name in attrs.fields_dict(Grants)})
            return function(*args, grants=grants, **given)

        for flag in reversed(flags):
            flag(command)
        return command

    return decorate
