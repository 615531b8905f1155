"""Finds a program to run on our own behalf."""

import os


def find_program(name: str) -> str | None:
    """Look on the PATH, but never in the current folder, to which an agent may have written.

    On Windows, both the system and `shutil.which` would look there first.
    """
    suffixes = [""]
    if os.name == "nt":
        known = os.environ.get("PATHEXT", ".COM;.EXE;.BAT;.CMD").lower().split(";")
        suffixes = [""] if os.path.splitext(name)[1].lower() in known else known
    folders = [""] if os.path.dirname(name) else filter(os.path.isabs, os.get_exec_path())
    places = (os.path.join(folder, name + suffix) for folder in folders for suffix in suffixes)
    return next((p for p in places if os.path.isfile(p) and os.access(p, os.X_OK)), None)
