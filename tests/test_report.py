"""The report in a real browser, with no network."""

import base64
import io
import os
import re
import shutil
import subprocess

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from helpers import EXAMPLES, image_of, run, save, score, write_maps, write_table
from PIL import Image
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


def reading(page):
    """The place and the value that the viewer shows."""
    place, value = page.locator("output").inner_text().split(" mm: ")
    return np.array(place.split(", "), float), value


@pytest.fixture(scope="module")
def everywhere(tmp_path_factory):
    """On a flipped grid of 8 mm, with regions and spheres."""
    folder, like = (
        tmp_path_factory.mktemp("everywhere"),
        nib.load(next(EXAMPLES.glob("public/sub-01/func/*.gz"))),
    )
    atlas = save(folder / "atlas.nii", 1 + np.indices(like.shape)[0] // 6, like.affine)
    return run(
        EXAMPLES / "public",
        folder / "out",
        task="word",
        atlas=atlas,
        searchlight=9,
        permutations=99,
    )


def test_the_first_screen_has_the_question_and_its_answer(demo, page):
    page.goto(demo.report.as_uri())
    expect(page.locator("p").first).to_contain_text(
        f"told go from stop with a balanced accuracy of {score(demo):.1%}"
    )
    for text in (
        "Can go and stop be told apart in new people?",
        "scored alike",
        "Whole people were held out",
    ):
        expect(page.get_by_text(text)).to_be_in_viewport()
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 3
    (folder,) = demo.output_dir.glob("group/*")
    shown = page.locator("img").first.get_attribute("src").split(",")[1]
    assert base64.b64decode(shown) == (folder / "figures/scores.svg").read_bytes()
    links = page.locator("li a").evaluate_all("links => links.map(link => link.href)")
    dois = re.findall(r"doi = {(.*)}", (folder / "references.bib").read_text())
    assert (
        links == [f"https://doi.org/{doi}" for doi in dois] and "10.1609/aaai.v34i04.6179" in dois
    )


@pytest.mark.slow
def test_each_peak_takes_the_viewer_to_the_tables_place_and_value(everywhere, page):
    page.goto(everywhere.report.as_uri())
    peaks = pd.read_csv(everywhere.output_dir / "group/word/peaks.tsv", sep="\t")
    for number, peak in peaks.groupby("method").head(2).iterrows():
        page.locator(".peaks button").nth(number).press("Enter")
        expect(page.locator("output")).to_have_text(
            f"{peak.x:g}, {peak.y:g}, {peak.z:g} mm: {peak.value:.3g}, significant"
        )
        expect(page.locator("select")).to_have_value(f"{peak.method} {peak.image}")
    assert min(np.linalg.norm(reading(page)[0] - place) for place in PLANTED_MM.values()) < 25


@pytest.mark.slow
def test_the_viewer_follows_the_keyboard_the_mouse_and_the_switch(everywhere, page):
    page.goto(everywhere.report.as_uri())
    slices, image = (
        page.locator(".slices"),
        nib.load(image_of(everywhere.output_dir, "accuracy", "searchlight")),
    )
    expect(slices.locator("canvas")).to_be_attached()
    for axis, typed in zip("xyz", ("-5", "-63", "15")):
        page.get_by_label(axis, exact=True).fill(typed)
        page.get_by_label(axis, exact=True).press("Enter")
    expect(page.locator("output")).to_contain_text("-6, -62, 16 mm")
    slices.press("ArrowRight")
    expect(page.locator("output")).to_have_text(
        f"2, -62, 16 mm: {image.get_fdata()[11, 8, 11]:.3g}, not significant"
    )

    box = slices.bounding_box()
    slices.click(position={"x": 0.13 * box["width"], "y": 0.3 * box["height"]})
    assert (
        (place := reading(page)[0])[0] < 0 < place[1]
    )  # Left is on the left, and the front is up.

    def coloured():
        page.evaluate("queue")
        pixels = np.asarray(Image.open(io.BytesIO(slices.screenshot())).convert("RGB"), int)
        return np.count_nonzero(np.ptp(pixels, axis=2) > 20)

    for layer in ("searchlight score", "sider pattern: go against stop"):
        page.locator("select").select_option(layer)
        page.evaluate("queue")
        page.get_by_label("only what is significant").check()
        significant = coloured()
        page.get_by_label("only what is significant").uncheck()
        assert coloured() > 1.5 * significant


@pytest.mark.slow
def test_it_fits_a_narrow_window_and_prints_whole(everywhere, page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(everywhere.report.as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.set_viewport_size({"width": 660, "height": 700})
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") <= 660
    assert page.evaluate(
        "[...document.querySelectorAll('.scroll')].every(own => own.scrollHeight <= own.clientHeight + 1)"
    )
    expect(page.get_by_text("paired t p value")).to_be_visible()


@pytest.mark.slow
def test_firefox_shows_the_same_values(everywhere, tmp_path):
    if not (browser := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("firefox is not on the PATH")
    # Playwright cannot drive a stock Firefox, so the page clicks a peak itself and prints what it then shows.
    probe = """<script>document.querySelector(".peaks button").click();
        queue.then(() => dump(`shown ${document.querySelector("output").textContent}\\n`));</script>"""
    (copy := tmp_path / "report.html").write_text(everywhere.report.read_text() + probe)
    (tmp_path / "user.js").write_text(
        'user_pref("browser.dom.window.dump.enabled", true);\n'
        'user_pref("network.dns.disabled", true);\n'
    )
    words = ["timeout", "60", browser, "--headless", "--profile", tmp_path, copy.as_uri()]
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, text=True, env=os.environ | {"HOME": str(tmp_path)}
    ) as firefox:
        shown = next((line for line in firefox.stdout if line.startswith("shown")), "")
        firefox.terminate()
    peak = pd.read_csv(everywhere.output_dir / "group/word/peaks.tsv", sep="\t").iloc[0]
    assert shown == f"shown {peak.x:g}, {peak.y:g}, {peak.z:g} mm: {peak.value:.3g}, significant\n"


@pytest.mark.figures
@pytest.mark.slow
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
