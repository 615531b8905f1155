"""Where tracking keeps its files. Not in the temporary folder, where agents may write."""

from pathlib import Path

from ..base.paths import real_path, user_folder


def shared_folder() -> Path:
    """Return what all of one user's trackers share. It may not exist yet."""
    return real_path(user_folder("cache") / "changes")


def reverted_folder() -> Path:
    return real_path(user_folder("cache") / "reverted")
