"""The manual's examples run as they are written, but for their size."""

import doctest
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from deepal.page.answers import Change, Verdict
from deepal.page.session import Session
from deepal.wiring import runner

server = pytest.importorskip("deepal.page.server", reason="needs the page extra")

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TRAINING = ("run", "stream", "synthesize")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


def commands(text):
    """The words after `deepal` in each line that has it, and whether the line starts there."""
    for line in text.replace("\\\n", " ").splitlines():
        if found := re.search(r"(?:^| )deepal (.*)", line):
            words = shlex.split(found[1], comments=True)
            yield [word for word in words if word != "…"], line.startswith("deepal")


def runs_here(words):
    """The others need a server, several devices, or a folder with a plug-in."""
    return not any(re.match("labeler.url|devices|--config-dir", word) for word in words)


def pages_with(language):
    chosen = [page for page in PAGES if any("deepal" in b for b in blocks(page, language))]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.name)


def shrunk(words):
    """One seed, two rounds, few steps, and no download."""
    if words[0] == "embed":
        return [*words, "model.pretrained=vit"]
    if words[0] == "label" and "data=folder" in words:
        return [*words, "model=mlp", "train.steps=3"]
    if words[0] not in TRAINING:
        return words
    words = [word.replace("range(5)", "range(1)") for word in words]
    if any(word.startswith("data.descriptions") for word in words):
        return [*words, "model.pretrained=siglip"]
    words += ["model=mlp"] if "data=folder" in words else []
    sized = any(word.startswith("loop.budget") for word in words)
    return [*words, "train.steps=3", *([] if sized else ["loop.budget=24"])]


@pytest.fixture
def desk(tmp_path, monkeypatch, vit, siglip):
    """The folders that the manual speaks of, and a person who labels one batch or gives up."""
    (tmp_path / "photos").mkdir()
    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(30, 8, 8, 3))):
        Image.fromarray(pixels.astype(np.uint8)).save(tmp_path / "photos" / f"{number}.png")
    for name in ("new-photos", "inbox"):
        shutil.copytree(tmp_path / "photos", tmp_path / name)

    for number, pixels in enumerate(np.random.default_rng(1).integers(256, size=(4, 8, 8, 3))):
        (folder := tmp_path / "labelled-photos" / ("cat", "dog")[number % 2]).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")

    def label(root, settings, port, browser, proxy):
        with Session(root, settings) as session:
            session._advance()
            ids, classes = [item["id"] for item in session.state["items"]], session.desk.run.classes
            session.answer([Change(id, Verdict(classes[id % 2])) for id in ids])
            session.stop()
            session._advance()

    def interrupt(seconds):
        raise KeyboardInterrupt

    monkeypatch.setattr(server, "serve", label)
    monkeypatch.setattr(runner, "sleep", interrupt)
    monkeypatch.setattr("deepal.streaming.watch.SETTLE_S", 0)


@pages_with("sh")
def test_the_commands_of_a_page_run_in_order(page, desk, cli):
    for words, alone in commands("".join(blocks(page, "sh"))):
        if alone and runs_here(words):
            status, _, said = cli(*shrunk(words))
            assert status == (130 if "stream.watch=true" in words else 0), (words, said)
        elif "--config-dir" not in words:  # tests/cli/test_sweeps.py runs that example.
            assert cli(*words, "--cfg", "job")[0] == 0, words


def test_the_first_three_pages_share_one_run():
    pages = (ROOT / f"docs/{name}.md" for name in ("your-images", "page", "finishing"))
    assert len({blocks(page, "sh")[0].splitlines()[0] for page in pages}) == 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_settings_in_the_text_exist(page):
    surface = (ROOT / "tests/surface.txt").read_text(encoding="utf-8").split()
    groups = "data|model|strategy|rule|method|labeler|loop|train|stop|stream"
    keys = re.findall(rf"[` ']((?:{groups})\.[a-z_]+)=", page.read_text(encoding="utf-8"))
    choices = re.findall(rf"[` ]((?:{groups})=[a-z_0-9]+)[` ]", page.read_text(encoding="utf-8"))
    from_python = {"labeler=module", "strategy=longest"}
    assert {*keys, *choices} - {*surface} - from_python == set()


def test_the_python_examples_run_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks(ROOT / "docs/python.md", "python"):
        exec(block, names)
    assert Path("labelled/labels.csv").exists() and Path("model/model.pt2").exists()
    assert names["result"].history[-1]["accuracy"] > 0.6
    assert not set(names["picks"].ids) & set(names["result"].labels)

    shutil.rmtree("runs")
    names |= {"dataset": names["x"], "ids": [0, 1]}
    exec(blocks(ROOT / "README.md", "python")[0], names)
    assert len(names["result"].labels) == 200 and len(names["picks"]) == 50


@pages_with("pycon")
def test_interactive_examples_give_what_they_show(page):
    text = "\n".join(blocks(page, "pycon"))
    examples = doctest.DocTestParser().get_doctest(text, {}, page.name, None, 0)
    found = doctest.DocTestRunner().run(examples)
    assert found.attempted and not found.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings}
