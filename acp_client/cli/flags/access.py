"""The flags that say what an agent may do. Without one, it is refused everything."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import attrs
import click

from ...host.permissions import allow_all, deny_all
from .target import Target

if TYPE_CHECKING:
    from ...api.options import ClientOptions, StrPath
    from ...host.permissions import Policy
    from ...host.rules import Rule


@attrs.frozen
class Grants:
    """What the flags let an agent do."""

    permissions: str | None
    rules: tuple[Rule, ...] | None
    files: bool
    terminals: bool
    sandbox: bool

    def advice(self, is_person: bool = False) -> str:
        """Return what to tell a user after a refusal. One who was asked needs no advice."""
        if self.rules is not None:
            return "The rules of --rules come first, and --permissions decides the rest."
        if self.permissions in ("ask", "allow") or (self.permissions is None and is_person):
            return ""
        wider = "allow" if self.permissions == "edits" else "edits or allow"
        return f"To approve more, pass --permissions {wider}, or --rules."

    def options(
        self, target: Target, folders: Sequence[StrPath], asked: ClientOptions | None = None
    ) -> ClientOptions:
        """Return the options for sessions in `folders`. `asked` has a person's handlers, if any."""
        options: ClientOptions = {**(asked or {}), "files": self.files, "terminals": self.terminals}
        if policy := self._policy(options.pop("permissions", None)):
            options["permissions"] = policy
        if self.sandbox:
            from ...host.confinement import sandbox_for

            if (named := target.options.get("config")) is not None:
                from ...agents.config import load_config

                name = target.agent if isinstance(target.agent, str) else None
                policy = load_config(named).policy(name, policy)
            options["sandbox"] = sandbox_for(policy, folders)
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
        return Rules((self.rules or ()) + presets.get(word or "", ()), ask=last)


def grant_flags(default: str, *, ask: bool = True) -> list[click.Option]:
    return [
        click.Option(
            ["--permissions"],
            type=click.Choice(["deny", "reads", "edits", "allow", *["ask"] * ask]),
            help="How to answer the agent's requests that no rule covers. `reads` allows reading "
            f"and searching in its folder, and `edits` changing files there too.  "
            f"[default: {default}]",
        ),
        click.Option(
            ["--rules"],
            metavar="FILE",
            multiple=True,
            help="Allow and deny by kind, path, tool and command, as this TOML file says.",
        ),
        click.Option(
            ["--sandbox"],
            is_flag=True,
            help="Have the system enforce the policy: the agent can write only where it allows "
            "changes, and cannot read what a rule denies.",
        ),
        click.Option(
            ["--files"], is_flag=True, help="Read and write files for the agent, in its folder."
        ),
        click.Option(["--terminals"], is_flag=True, help="Run commands for the agent."),
    ]


def read_grants(given: dict[str, Any]) -> Grants:
    """Check the values of `grant_flags`."""
    rules = None
    if given["rules"]:
        from ...agents.rules_file import load_rules

        rules = tuple(rule for path in given["rules"] for rule in load_rules(path).rules)
    return Grants(given["permissions"], rules, given["files"], given["terminals"], given["sandbox"])
