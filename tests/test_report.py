"""The report in a real browser, with no network."""

import re
import shutil

import numpy as np
import pytest
from helpers import run, score, write_maps, write_table
from playwright.sync_api import expect, sync_playwright

from sidernipype.cli.examples import PLANTED_MM


@pytest.fixture
def page():
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(
            executable_path=browser, args=["--disable-background-networking"]
        )
        page, troubles = launched.new_context(offline=True).new_page(), []
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("request", lambda r: r.url.startswith(("file:", "data:")) or troubles.append(r.url))
        yield page
        assert not troubles


def test_the_answer_comes_first_and_the_viewer_works(demo, page):
    page.goto(demo.report.as_uri())
    expect(page.locator("p").first).to_contain_text(
        f"told go from stop with a balanced accuracy of {score(demo):.1%}"
    )
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    readout, axial = page.locator("output"), page.locator("canvas").last
    expect(readout).to_contain_text("mm")

    def place():
        return np.array(re.findall(r"-?[\d.]+", readout.inner_text()), float)

    peak = place()
    assert np.linalg.norm(peak[:3] - PLANTED_MM["go" if peak[3] > 0 else "stop"]) < 16
    axial.click(position={"x": 20, "y": 20})
    assert place()[0] < -40 and place()[1] > 40  # left is on the left, and the front is up
    before = place()
    axial.press("ArrowRight")
    assert place()[0] == before[0] + 2
    picture = axial.screenshot()
    page.locator("input[type=range]").fill("0")
    assert axial.screenshot() != picture
    page.locator("select").select_option(index=1)
    assert abs(place()[3]) > 0.6


def test_users_text_stays_text(tmp_path, page):
    conditions, task = ["<script>x()</script> é", r"$\frac{ = ../../b"], "../<b>tâche $HOME=1"
    folder = tmp_path / "my stüdy <1> $x=y"
    table = write_maps(folder, conditions=conditions, experiment=task)
    write_table(table.assign(subject="$<i>" + table["subject"] + "^{$"), folder / "maps.tsv")
    results = run(
        folder / "maps.tsv",
        folder / "o u t",
        method=["sider", "msl"],
        figures=True,
        work_dir=folder / "w $(x)",
    )
    assert set(results.predictions["condition"]) == set(conditions)
    assert set(results.scores["target"]) == {task}
    assert all(
        re.fullmatch(r"[\w.-]+", path.name, re.ASCII) for path in results.output_dir.rglob("*")
    )
    assert [path.name for path in tmp_path.iterdir()] == [folder.name]
    page.goto(results.report.as_uri())
    for text in (*conditions, task, "$<i>01^{$"):
        expect(page.locator("body")).to_contain_text(text)
    expect(page.locator("output")).to_contain_text("mm")
