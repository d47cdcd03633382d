import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import EXAMPLES, ROOT

from sidernipype import __version__
from sidernipype.descriptor import descriptor


def test_imports_point_one_way():
    rows = re.findall(
        r"(?m)^\| (`.*?) \|", (ROOT / "docs/architecture.md").read_text().split("##")[0]
    )
    order = ["_version", *re.findall(r"\w+", " ".join(rows)), "__main__", "__init__"]
    for path in (package := ROOT / "sidernipype").rglob("*.py"):
        own = order.index(path.relative_to(package).parts[0].removesuffix(".py"))
        imported = re.findall(r"from sidernipype(?:\.| import )(\w+)", path.read_text())
        assert [name for name in imported if order.index(name) > own] == [], path


@pytest.mark.slow
def test_the_boutiques_descriptor_is_current_valid_and_runs(tmp_path):
    path = ROOT / "boutiques.json"
    assert json.loads(path.read_text()) == json.loads(json.dumps(descriptor()))
    bosh = Path(sys.executable).with_name("bosh")
    invocation = {"bids_dir": str(EXAMPLES / "lab"), "output_dir": "out", "analysis_level": "group"}
    invocation |= {"method": ["sider", "msl"], "repeats": 2, "dry_run": True}
    (given := tmp_path / "invocation.json").write_text(json.dumps(invocation))
    assert "OK" in subprocess.check_output([bosh, "validate", path], text=True)
    line = (
        subprocess.check_output([bosh, "exec", "simulate", path, "-i", given], text=True)
        .strip()
        .splitlines()[-1]
    )
    printed = subprocess.check_output(
        ["bash", "-c", f"{bosh.parent}/{line}"], text=True, cwd=tmp_path
    )
    assert "methods: sider, msl" in printed


def test_the_version_is_the_same_everywhere():
    assert f"version: {__version__}\n" in (ROOT / "CITATION.cff").read_text()
    assert f"## {__version__}\n" in (ROOT / "CHANGELOG.md").read_text()
