"""Regenerates the models from the distilled schemas. Only --update and --fetch use the network."""

from __future__ import annotations

import argparse
import ast
import subprocess
import sys
from pathlib import Path

from . import PROTOCOL, distil, render, upstream


def stale(generated: dict[Path, str]) -> list[Path]:
    """The modules that are missing, left over or different. Formatting does not count."""

    def differs(path: Path) -> bool:
        if path not in generated or not path.exists():
            return True
        return ast.dump(ast.parse(path.read_bytes())) != ast.dump(ast.parse(generated[path]))

    present = {path for folder in {p.parent for p in generated} for path in folder.glob("*.py")}
    return sorted(filter(differs, present | generated.keys()))


def regenerate() -> None:
    generated = render.generate()
    for path in stale(generated):
        if path in generated:
            ruff = [sys.executable, "-m", "ruff", "format", "--stdin-filename", str(path)]
            text = subprocess.check_output(ruff, input=generated[path].encode())
            write(path, text)
        else:
            path.unlink()


def write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m schema", description=__doc__)
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--check", action="store_true", help="fail if generated code is stale")
    action.add_argument("--update", metavar="VERSION", help="move to this upstream release")
    action.add_argument("--fetch", metavar="DIR", type=Path, help="save the pinned official files")
    options = parser.parse_args()
    try:
        if options.check:
            if paths := stale(render.generate()):
                names = "".join(f"  {path.relative_to(PROTOCOL.parent)}\n" for path in paths)
                sys.exit(f"Generated code is stale:\n{names}Run `python -m schema`.")
        elif options.fetch:
            for name, data in upstream.download_pinned().items():
                write(options.fetch / name, data)
        else:
            if options.update is not None:
                official = upstream.download(options.update)
                for path, text in distil.distil(official).items():
                    write(path, text.encode())
                upstream.pin(options.update, official)
            regenerate()
    except (ValueError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
