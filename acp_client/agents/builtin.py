"""How the common agents are started once they are installed. None of these downloads anything."""

COMMANDS: dict[str, tuple[str, ...]] = {
    "claude": ("claude-agent-acp",),
    "codex": ("codex-acp",),
    "copilot": ("copilot", "--acp"),
    "fast-agent": ("fast-agent-acp",),
    "gemini": ("gemini", "--acp"),
    "goose": ("goose", "acp"),
    "kimi": ("kimi", "acp"),
    "opencode": ("opencode", "acp"),
    "qwen": ("qwen", "--acp"),
}
