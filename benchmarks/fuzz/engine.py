"""Runs one target under atheris. A finding is saved, once for each cause, and the run goes on."""

import contextlib
import hashlib
import random
import sys
import traceback
from pathlib import Path

import atheris  # type: ignore[import-untyped]

from .mutate import Mutator

_SHARE_OF_BYTE_CHANGES = 0.25


def _cause(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    last = [frame for frame in frames if "site-packages" not in frame.filename][-1]
    return f"{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}"


def main(name: str, folder: Path, flags: list[str]) -> None:
    # Much of the library is imported only when it is used, so the hook stays in place.
    atheris.instrument_imports(include=["acp_client"]).__enter__()
    from acp_client.errors import first_error

    from .targets import TARGETS

    target, corpus, findings = TARGETS[name], folder / "corpus", folder / "findings"
    corpus.mkdir(exist_ok=True)
    seeds = list(target.seeds())
    for seed in seeds:
        (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    mutator = Mutator(seeds, is_toml=name in ("config", "rules"))

    def run(data: bytes) -> None:
        try:
            target.run(data)
        except Exception as raised:
            error = first_error(raised)
            path = findings / _cause(error)
            if not path.exists() or len(data) < path.stat().st_size:
                path.write_bytes(data)
                told = "".join(traceback.format_exception(error))
                path.with_suffix(".txt").write_text(told, "utf-8", "backslashreplace")

    def mutate(data: bytes, max_size: int, seed: int) -> bytes:
        chance = random.Random(seed)
        if chance.random() > _SHARE_OF_BYTE_CHANGES:
            with contextlib.suppress(ValueError, TypeError, RecursionError):
                for _ in range(chance.choice((1, 1, 2, 4))):
                    data = mutator.mutate(data, chance)
                return data[:max_size]
        return bytes(atheris.Mutate(data, max_size))

    argv = [sys.argv[0], str(corpus), f"-artifact_prefix={findings}/", *flags]
    atheris.Setup(argv, run, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
