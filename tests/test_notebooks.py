import json
import os
import sys
from pathlib import Path

import pytest

nbformat = pytest.importorskip("nbformat", reason="needs the dev extra")
NotebookClient = pytest.importorskip("nbclient", reason="needs the dev extra").NotebookClient

from nbformat.v4 import new_code_cell, new_notebook  # noqa: E402

ROOT = Path(__file__).resolve().parents[1]
NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """A kernel of this interpreter, with this checkout on its path.

    The notebooks share it, as importing torch and Lightning takes longer than most of them do.
    """
    home = tmp_path_factory.mktemp("jupyter")
    spec = home / "kernels" / "checkout" / "kernel.json"
    spec.parent.mkdir(parents=True)
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec.write_text(json.dumps({"argv": argv, "display_name": "checkout", "language": "python"}))
    with pytest.MonkeyPatch.context() as patch:
        for name in ("JUPYTER_PATH", "IPYTHONDIR", "DEEPAL_CACHE"):
            patch.setenv(name, str(home))
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        client = NotebookClient(new_notebook(), kernel_name=spec.parent.name, timeout=300)
        with client.setup_kernel(cwd=home):
            yield client


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def errors(notebook):
    return [output for output in outputs(notebook) if output.output_type == "error"]


def has_picture(notebook):
    return any("image/png" in output.get("data", {}) for output in outputs(notebook))


def test_the_folder_holds_notebooks():
    assert NOTEBOOKS


@each_notebook
@pytest.mark.slow
def test_a_notebook_runs_and_draws(path, client, tmp_path, photos, siglip):
    notebook = client.nb = nbformat.read(path, as_version=4)
    afresh = f"import os\nos.chdir({str(tmp_path)!r})\n%reset -f"
    notebook.cells.insert(0, new_code_cell(afresh))
    for cell in notebook.cells:
        cell.get("outputs", []).clear()
        cell.source = cell.source.replace(
            '"photos"), {}', '"photos"), {"model.pretrained": "siglip"}'
        )
    for index, cell in enumerate(notebook.cells):
        client.execute_cell(cell, index)
    assert errors(notebook) == []
    assert has_picture(notebook)


@each_notebook
def test_a_notebook_is_saved_with_pictures_and_without_warnings(path):
    notebook = nbformat.read(path, as_version=4)
    assert has_picture(notebook)
    assert errors(notebook) == []
    assert [output for output in outputs(notebook) if output.get("name") == "stderr"] == []
