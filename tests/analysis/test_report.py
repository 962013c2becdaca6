import base64
import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from pplcrowd import Aggregator, Annotations, InputError, analysis
from pplcrowd.analysis import report
from pplcrowd.analysis.images import thumbnail_uri
from pplcrowd.wording import percent

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
AWKWARD = {
    "good0": "$x^{$ & \\frac",
    "good1": "标注员",
    "good2": "long " * 300 + "end",
    "good3": "bell\x07{{ 7 * 7 }}",
    "guesser": "<script>",
    "stuck": '"><img src=x onerror="document.title=1">',
}
# Loads the report in a frame, uses it as a reader would, and writes down what it saw.
READER = """<iframe src="report.html" style="width: 1280px; height: 800px"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = (css) => [...page.querySelectorAll(css)];
  const names = () => all("#people tbody tr:not([hidden]) .name").map((cell) => cell.textContent);
  const seen = {title: page.title, scripts: page.scripts.length, names: names(), text: page.body.textContent};
  seen.images = all("img").map((image) => [image.src.slice(0, 10), image.naturalWidth > 0]);
  seen.overflow = page.documentElement.scrollWidth - page.documentElement.clientWidth;
  seen.foot = all("#answers")[0].getBoundingClientRect().bottom;
  seen.curves = all("#fit img").map((image) => image.checkVisibility());
  document.querySelector("iframe").style.width = "400px";
  seen.overflow += page.documentElement.scrollWidth - page.documentElement.clientWidth;
  all("#people th button")[2].click();
  seen.byLabels = names();
  all("#find")[0].value = "<SCR";
  all("#find")[0].dispatchEvent(new Event("input"));
  seen.found = names();
  document.querySelector("pre").textContent = JSON.stringify(seen);
};</script>"""


def written(run, folder):
    analysis.write_report(run, folder / "report.html")
    return (folder / "report.html").read_text(encoding="utf-8")


def plot_texts(page):
    plots = [base64.b64decode(code) for code in re.findall(r"svg\+xml;base64,([^\"]+)", page)]
    return {text for svg in plots for text in ElementTree.fromstring(svg).itertext()}


@pytest.fixture(scope="module")
def awkward(crowd, tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    wide = crowd.rename(columns=AWKWARD).replace({"cat": "</td><b>", "dog": "$5 or $6"})
    result = Aggregator("dawid-skene").fit(Annotations.from_wide(wide)).result_
    doubtful = analysis.review_items(result).index
    Image.new("RGB", (900, 600), "teal").save(folder / "item.png")
    content = [
        str(folder / "item.png"),
        "</table><script>document.title=1</script>",
        "https://example.org/a.png",
    ]
    result = replace(
        result,
        annotations=replace(result.annotations, content=pd.Series(content, doubtful[:3])),
        warnings=("A <warning>.",),
        notes=("Left out <3 rows.",),
        details={"summary": ["Chose <this>."]},
    )
    before = dict(dict.items(matplotlib.rcParams))
    with matplotlib.rc_context({"text.usetex": True, "svg.fonttype": "path"}):
        page = written(result, folder)
        assert matplotlib.rcParams["text.usetex"]
    assert dict(dict.items(matplotlib.rcParams)) == before
    return folder, page


def test_names_and_texts_are_escaped_in_the_page_and_its_plots(awkward):
    _, page = awkward
    assert page.count("<script") == 1 and "<img src=x" not in page and "</td><b>" not in page
    for text in ("<script>", "A <warning>.", "Left out <3 rows.", "Chose <this>.", "{{ 7 * 7 }}"):
        assert html.escape(text) in page
    assert {"<script>", "$x^{$ & \\frac", "标注员", "$5 or $6", "</td><b>"} <= plot_texts(page)
    assert {link[:1] for link in re.findall(r'href="([^"]*)', page)} == {"#"}
    assert {link[:5] for link in re.findall(r'src="([^"]*)', page)} == {"data:"}
    assert page.count("data:image/jpeg") >= 1 and "https://example.org/a.png" in page


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")
def test_in_a_browser(awkward):
    folder, _ = awkward
    (folder / "reader.html").write_text(READER)
    command = [CHROMIUM, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    command += [
        "--disable-background-networking",
        "--disable-component-update",
        "--allow-file-access-from-files",
    ]
    command += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command += [f"--user-data-dir={folder / 'profile'}", "--dump-dom", (folder / "reader.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=180, check=True).stdout
    seen = json.loads(html.unescape(re.search(r"<pre>(.*)</pre>", dom, re.DOTALL)[1]))
    assert seen["title"] == "Label quality report" and seen["scripts"] == 1
    assert set(seen["names"][:2]) == {"<script>", AWKWARD["stuck"]} and len(seen["names"]) == 9
    assert "</table><script>document.title=1</script>" in seen["text"]
    assert len(seen["images"]) > 9 and all(image == ["data:image", True] for image in seen["images"])
    assert seen["overflow"] == 0 and seen["foot"] < 800 and seen["curves"] == [False]
    assert seen["byLabels"][0] == "newcomer" and seen["found"] == ["<script>"]


def test_a_thumbnail_is_made_only_of_a_readable_local_image(tmp_path, monkeypatch):
    Image.new("RGBA", (900, 600)).save(tmp_path / "a.png")
    (tmp_path / "broken.png").write_bytes(b"not a picture")
    monkeypatch.chdir(tmp_path)
    assert len(thumbnail_uri(str(tmp_path / "a.png"))) < 5000
    others = [
        tmp_path / "broken.png",
        tmp_path / "gone.png",
        tmp_path / ("x" * 999 + ".png"),
        "a.png",
        "/\0.png",
    ]
    assert [thumbnail_uri(str(each)) for each in others] == [None] * 5


def test_stays_small_with_2000_annotators_and_100_classes(stated_result, tmp_path):
    rng = np.random.default_rng(0)
    rows = [(n // 3, f"{n % 2000:04} of a very long worker id" * 4, rng.integers(100)) for n in range(6000)]
    skill = rng.random((2000, 1, 1), np.float32)
    confusions = skill * np.eye(100, dtype=np.float32) + (1 - skill) / 100
    result = stated_result(rows, rng.dirichlet(np.full(100, 0.05), 2000), confusions)
    Image.fromarray(rng.integers(256, size=(176, 176, 3), dtype=np.uint8)).save(tmp_path / "noise.png")
    content = pd.Series(str(tmp_path / "noise.png"), result.items.index)
    page = written(replace(result, annotations=replace(result.annotations, content=content)), tmp_path)
    assert len(page.encode()) < 5_000_000
    assert page.count("data:image/jpeg") == 100 and page.count("of a very long worker id") >= 2000
    assert "(20 most confused of 100)" in plot_texts(page)


def test_a_usual_mistake_is_counted(stated_result, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "plot_uri", lambda draw, size: "")
    truth = np.arange(30) % 3
    rows = [(item, "b", 1 if label == 2 and item < 18 else label) for item, label in enumerate(truth)]
    rows += [(item, "a", label) for item, label in enumerate(truth)]
    page = written(stated_result(rows, np.eye(3)[truth], [np.eye(3)] * 2), tmp_path)
    assert re.findall(r'"name">(\w)<.*(Took .*?)<', page) == [("b", "Took “2” for “1” 6 times out of 10.")]


def test_a_share_is_never_rounded_to_none_or_all():
    shares = [0, 0.005, 0.01, 0.99, 0.995, 1]
    assert [percent(share) for share in shares] == ["0%", "under 1%", "1%", "99%", "over 99%", "100%"]


def test_a_slip_is_listed_first_and_leaves_agreement_alone(ratings_fit, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "plot_uri", lambda draw, size: "")
    result = ratings_fit.result_
    labels = result.annotations
    typed = replace(labels, label=np.where(np.arange(labels.n_labels) == 50, 5000, labels.label))
    slipped = replace(result, annotations=typed, extras={"slips": np.array([50])})
    table = analysis.review_items(slipped)
    assert table.index[0] == labels.item_ids[labels.item[50]] and table["n_slips"].sum() == 1
    alpha = analysis.krippendorff_alpha(labels.select(typed.label < 5000))
    page = written(slipped, tmp_path)
    assert f"alpha is {alpha:.2f} without the slips" in page and ">Slips<" in page


def test_ratings(ratings_fit, tmp_path):
    page = written(ratings_fit, tmp_path)
    assert re.search(r">generous<.*Rates about [23][.\d]* too high", page)
    assert "1 annotator is clearly poor and 1 gives one answer only" in page
    assert "What gets confused" not in page and not re.search(r">\s*nan", page)


@pytest.mark.filterwarnings("ignore::pplcrowd.CrowdWarning")
@pytest.mark.parametrize(("task", "method"), [("classification", "majority-vote"), ("regression", "mean")])
def test_one_annotator(task, method, tmp_path):
    fit = Aggregator(method, task=task).fit(Annotations.from_wide([[0], [1]], task=task))
    page = written(fit, tmp_path)
    assert "Agreement cannot be measured" in page and "only one annotator" in page
    assert not re.search(r">\s*nan", page)


def test_no_other_kind_of_file_is_replaced(fit, tmp_path):
    with pytest.raises(InputError, match=r"must end in \.html"):
        analysis.write_report(fit, tmp_path / "labels.csv")
    assert not list(tmp_path.iterdir())
