"""Prints every rule, as Markdown."""

from itertools import groupby

from .rules import CLIENT_RULES, RULES, Rule


def render() -> str:
    v1, v2 = (sum(version in rule.levels for rule in RULES) for version in (1, 2))
    lines = [
        "# Conformance rules",
        "",
        f"The check has {len(RULES)} rules: {v1} for v1 and {v2} for v2.",
        f"Another {len(CLIENT_RULES)} judge [the client's side](#client) of a recording.",
        "The v1 and v2 columns give a rule's level. The page is that of the specification, and",
        "`schema` means a description inside the schema.",
    ]
    for area, rules in groupby(RULES + CLIENT_RULES, lambda rule: rule.id.partition(".")[0]):
        lines += ["", f"## {area}", "", "| Id | v1 | v2 | Rule | Advice | Page |", "|---" * 6 + "|"]
        lines += map(_row, rules)
    return "\n".join(lines)


def _row(rule: Rule) -> str:
    needs = f" Needs: {rule.needs}." if rule.needs else ""
    levels = (rule.levels.get(version, "") for version in (1, 2))
    return (
        f"| {' | '.join([f'`{rule.id}`', *levels, rule.summary + needs, rule.advice, rule.page])} |"
    )


if __name__ == "__main__":
    print(render())
