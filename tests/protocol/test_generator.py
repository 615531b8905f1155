import copy
import json
import os
from pathlib import Path

import pytest

from acp_client.protocol import wire
from schema import distil, model, render, upstream
from schema.__main__ import stale


def test_generated_code_is_not_stale():
    assert stale(render.generate()) == [], "run `python -m schema`"


def test_a_changed_missing_or_left_over_module_is_stale_but_a_reformatted_one_is_not(tmp_path):
    for name, text in {"same": 'x = (\n"a"\n)', "changed": "x = 2", "left": ""}.items():
        (tmp_path / f"{name}.py").write_text(text)
    generated = {tmp_path / f"{name}.py": "x = 'a'" for name in ("same", "changed", "missing")}
    assert [path.stem for path in stale(generated)] == ["changed", "left", "missing"]


def test_distilling_drops_prose_but_not_data_of_the_same_name():
    prose = {"title": "T", "description": "D"}
    schema = {"properties": {"title": {"default": prose, **prose}}, "anyOf": [prose], **prose}
    assert distil.strip(schema) == {"properties": {"title": {"default": prose}}, "anyOf": [{}]}


def test_a_new_clash_between_versions_stops_the_generator():
    v1, v2 = wire.schema(1)["$defs"], copy.deepcopy(wire.schema(2)["$defs"])
    v2["Cost"]["properties"]["amount"] = {"type": "string"}
    with pytest.raises(ValueError, match=r"Cost\.amount differs between v1 and v2"):
        model.read(v1, v2)


@pytest.mark.parametrize("release", ["latest", "^2.0.0", "", "../x"])
def test_only_an_exact_release_is_fetched(release):
    with pytest.raises(ValueError, match="not an exact release"):
        upstream.download(release)


@pytest.mark.skipif(not os.environ.get("ACP_SCHEMA_DIR"), reason="needs `python -m schema --fetch`")
def test_the_wire_files_are_the_pinned_release_distilled():
    folder = Path(os.environ["ACP_SCHEMA_DIR"])
    official = {name: (folder / name).read_bytes() for name in upstream.FILES}
    assert upstream.checksums(official) == json.loads(upstream.PIN.read_bytes())["sha256"]
    for path, text in distil.distil(official).items():
        assert path.read_text(encoding="utf-8") == text
