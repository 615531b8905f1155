"""Reads a shell command far enough to hold it against a rule, and never runs it.

There are two readings. The strict one, for approval, gives up at anything but plain words. The
suspicious one, for refusal, lists all that the line might run.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import TypeAlias

import attrs

Command: TypeAlias = str | Sequence[str]
"""A line for a shell, or a program and its arguments."""

_LONGEST_LINE = 256 * 1024
_DEEPEST = 8
_TOKEN = re.compile(
    r"""(?P<word>(?:[^ \t\n'"\\;&|<>()`]|\\.|'[^']*+'|"(?:[^"\\]|\\.)*+")++)"""
    r"|&&|\|\||&?[<>][<>&|]*|[^ \t]",
    re.DOTALL,
)
_QUOTED = re.compile(r"""\\(.)|'([^']*+)'|"((?:[^"\\]|\\.)*+)\"""", re.DOTALL)
_JOINS = ("&&", "||", ";", "|", "\n")
_SHELL = re.compile(r"(ba|z|da|k|a|fi|t?c)?sh|cmd|powershell|pwsh")
_KEYWORD = re.compile(r"[!{}]|if|then|elif|else|while|until|do|coproc|\w+\+?=.*", re.DOTALL)
_WRAPPER = re.compile(
    rf"({_SHELL.pattern}|builtin|bunx|busybox|caffeinate|call|chroot|chrt|command|doas|env|eval"
    r"|exec|find|flock|function|ionice|nice|nohup|npx|parallel|pkexec|runuser|script|setsid|ssh"
    r"|start|stdbuf|strace|su|sudo|taskset|time|timeout|trap|unshare|uvx|watch|wsl|xargs)( .*)?"
    r"|(python[0-9.]*|py) -m|(npm|pnpm|yarn|bundle) (exec|dlx)"
    r"|(conda|hatch|pdm|pipenv|pipx|poetry|uv) run",
    re.DOTALL,
)
_SYSTEM_SHELL = re.compile(r"((/usr)?/bin/)?(ba|z|da)?sh")


def _unquote(word: str) -> str:
    def inner(quoted: re.Match[str]) -> str:
        escaped, single, double = quoted.groups()
        if double is not None:
            return re.sub(r'\\\n|\\([$`"\\])', r"\1", double)
        return single if escaped is None else escaped.strip("\n")

    return _QUOTED.sub(inner, word)


def _expands(word: str) -> bool:
    """Say whether a shell would put a variable's value or a command's output into `word`."""
    live = _QUOTED.sub(lambda quoted: re.sub(r"(?s)\\.", "", quoted[3] or ""), word)
    return "$" in live or "`" in live


def _as_cmd_reads(line: str) -> str:
    """Return the line that means to bash what this one means to cmd.exe, near enough to suspect."""
    line = re.sub(r"%([^%\s]+)%", r"$\1", line)
    return line.translate(str.maketrans("\\';", "/_ ", "^@"))


def plain_commands(command: Command) -> list[list[str]] | None:
    """Return the commands that are joined by `&&`, `;` or `|`, or None if there is more to it."""
    if not isinstance(command, str):
        # This is how some agents run every line, and so is no wrapper of the model's choosing.
        is_line = len(command) == 3 and command[1] in ("-c", "-lc")
        if not (is_line and _SYSTEM_SHELL.fullmatch(command[0])):
            return [list(command)]
        command = command[2]
    if len(command) > _LONGEST_LINE:
        return None
    if os.name == "nt":
        # cmd.exe has its own variables and escapes, and knows neither ' nor \ as a quote.
        if re.search(r"[%^']|\\\W", command):
            return None
        command = command.replace("\\", "/")
    commands: list[list[str]] = [[]]
    for token in _TOKEN.finditer(command):
        text = token[0]
        if text in _JOINS:
            commands.append([])
        elif not token["word"] or _expands(text) or re.search(r"^#|\{", _QUOTED.sub("_", text)):
            return None
        elif text != "\\\n":
            commands[-1].append(_unquote(text))
    return [words for words in commands if words] or None


@attrs.define
class Suspects:
    """All that a command might run or name."""

    runs: list[tuple[list[str], int]] = attrs.Factory(list)
    """Words, and the place among them of one that may be a program."""
    words: set[str] = attrs.Factory(set)
    is_opaque: bool = False
    """It runs something that is known only when it runs."""

    def read(self, command: Command, depth: int = 0) -> None:
        if depth > _DEEPEST or len(command) > _LONGEST_LINE or len(self.runs) > _LONGEST_LINE:
            self.is_opaque = True
        elif not isinstance(command, str):
            self._read_words(list(command), depth)
        else:
            self._read_line(command, depth)
            if os.name == "nt" and (other := _as_cmd_reads(command)) != command:
                self._read_line(other, depth)
            # A quote in a comment or a here-document opens nothing, though it seems to.
            if "\n" in command and ("#" in command or "<<" in command):
                for line in command.split("\n"):
                    self._read_line(line, depth)

    def _read_line(self, line: str, depth: int) -> None:
        words: list[str] = []
        is_target = False
        for token in _TOKEN.finditer(line + "\n"):
            text = token[0]
            if token["word"]:
                word = _unquote(text)
                self.words.add(word)
                if _expands(text) and (inner := re.search(r"\$\(|`", word)):
                    self.read(word[inner.end() :], depth + 1)
                if not is_target and text != "\\\n":
                    words.append(word)
                is_target = False
            elif is_target := "<" in text or ">" in text:
                if words and words[-1].isdigit():
                    words.pop()
            else:
                self.is_opaque |= text == "`" and not words
                self._read_words(words, depth)
                words = []

    def _read_words(self, words: list[str], depth: int) -> None:
        self.words.update(words)
        start = next((i for i, word in enumerate(words) if not _KEYWORD.fullmatch(word)), None)
        if start is None:
            return
        program, *rest = words[start:]
        self.runs.append((words, start))
        self.is_opaque |= bool(re.search(r"\$|[*?\[{].|.[*?]", program)) and program != "[["
        if _WRAPPER.fullmatch(" ".join([_program(program), *rest[:1]])):
            # A shell with no script takes its commands from its input.
            last = next((w for w in reversed(words[start:]) if not w.startswith("-")), "")
            self.is_opaque |= bool(_SHELL.fullmatch(_program(last)))
            for index, word in enumerate(rest, start + 1):
                self.runs.append((words, index))
                if re.search(r"[\s;&|<>()`$'\"\\]", word):
                    self.read(word, depth + 1)

    def named(self) -> Iterator[str]:
        """Yield each word, and what follows the likes of `--file=`, `HEAD:` or `@`."""
        for word in self.words:
            yield from {word, re.split("[=:@]", word)[-1]} - {""}


def _program(word: str) -> str:
    name = word.lower().replace("\\", "/").rpartition("/")[2]
    return name[:-4] if name.endswith((".exe", ".cmd", ".bat")) else name


class CommandPattern:
    """Words as a shell splits them. `*` alone is any number of words, or else part of one."""

    def __init__(self, pattern: str) -> None:
        commands = plain_commands(pattern)
        if commands is None or len(commands) > 1:
            raise ValueError(
                f"The command pattern {pattern!r} must be one command in plain words, such as"
                " 'pytest *', with no operator, variable, brace or redirection."
            )
        if commands[0][0].endswith(":*"):
            raise ValueError(f"Write {pattern.replace(':*', ' *')!r} in place of {pattern!r}.")
        self._words = [word.replace("[", "[[]") for word in commands[0]]

    def holds(self, words: list[str]) -> bool:
        """Say whether `words` are exactly what the pattern describes."""
        reached = {0}
        for wanted in self._words:
            if wanted == "*":
                reached = set(range(min(reached), len(words) + 1))
            else:
                fits = (i for i in reached if i < len(words) and _fits(words[i], wanted))
                if not (reached := {i + 1 for i in fits}):
                    return False
        return len(words) in reached

    def touches(self, suspects: Suspects) -> bool:
        """Say whether the program may be run with these arguments among others, in any order."""
        program, *wanted = self._words
        tried = set()
        for words, start in suspects.runs:
            if id(words) not in tried and fnmatchcase(_program(words[start]), _program(program)):
                tried.add(id(words))  # a later start has only fewer arguments
                args = words[start + 1 :]
                if (args and "$" in args[0]) or all(_is_among(word, args) for word in wanted):
                    return True
        return suspects.is_opaque


def _fits(word: str, wanted: str) -> bool:
    climbs = ".." in re.split(r"[/\\]", word) and ".." not in wanted
    return fnmatchcase(word, wanted) and not climbs


def _is_among(wanted: str, args: list[str]) -> bool:
    if re.fullmatch("-[A-Za-z]+", wanted):
        letters = "".join(arg for arg in args if re.fullmatch("-[A-Za-z]+", arg))
        return set(wanted) <= set(letters)
    names = (name for arg in args for name in (arg, arg.partition("=")[0]))
    return wanted == "*" or any(fnmatchcase(name, wanted) for name in names)
