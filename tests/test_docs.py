"""The manual's examples run, and what it lists is what exists."""

import re
import runpy
import shlex
from glob import glob

import pytest
from helpers import EXAMPLES, ROOT

from sidernipype.cli import apply, main
from sidernipype.cli.parser import apply_parser, main_parser
from sidernipype.config.options import GROUPS, flag, names_of
from sidernipype.config.study import load_study
from sidernipype.learning.registry import METHODS

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_and_links(page, tmp_path, monkeypatch):
    """Commands on the example data are run. Those on a reader's own data must at least parse."""
    (tmp_path / "bids_examples").symlink_to(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        if not line.startswith("sidernipype") or "--write-examples" in line:
            continue
        program, *words = shlex.split(line, comments=True)
        words = [match for word in words for match in sorted(glob(word)) or [word]]
        if program == "sidernipype-apply":
            assert (
                apply(words) == 0 if "bids_examples/" in line else apply_parser().parse_args(words)
            )
        elif "bids_examples/" in line and "zhou2020" not in line:
            assert main([*words, "--nprocs", "1", "--repeats", "1", "--permutations", "20"]) == 0
        else:
            main_parser().parse_args(words)
    if code := blocks(page, "python"):
        (tmp_path / "example.py").write_text("\n".join(code))
        runpy.run_path("example.py")
    for text in blocks(page, "toml"):
        (tmp_path / "study.toml").write_text(text)
        assert load_study("study.toml").analyses
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_every_option_and_method_is_documented():
    options, methods = ((ROOT / f"docs/{name}.md").read_text() for name in ("options", "methods"))
    assert [name for name in names_of(*GROUPS) if f"`{flag(name)}" not in options] == []
    assert [name for name in METHODS if f"`{name}`" not in methods] == []
