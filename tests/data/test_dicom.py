"""DICOM files, as the person, the model and the export see them."""

import subprocess
import sys

import numpy as np
import pytest

import deepal
from deepal import UserError
from deepal.data import load_folder
from deepal.data.viewer import Viewer

pydicom = pytest.importorskip("pydicom", reason="needs the dicom extra")

STORED = np.arange(64, dtype=np.int16).reshape(8, 8) * 20
PATIENT = "Zyxwv"


def save(path, pixels=STORED, kind="MONOCHROME2", **tags):
    path.parent.mkdir(parents=True, exist_ok=True)
    scan = pydicom.Dataset()
    scan.set_pixel_data(pixels, kind, 8 * pixels.itemsize)
    scan.update({"PatientName": PATIENT, "SOPClassUID": pydicom.uid.CTImageStorage} | tags)
    scan.save_as(path, enforce_file_format=True)


@pytest.mark.parametrize("kind", ["MONOCHROME1", "MONOCHROME2"])
def test_rescaling_the_first_window_and_inverted_greys(kind, tmp_path):
    window = {"WindowCenter": [40, 500], "WindowWidth": [400, 2000]}
    save(tmp_path / "IM0001", kind=kind, RescaleSlope=2, RescaleIntercept=-1000, **window)
    source = load_folder(tmp_path, ["a", "b"]).train
    expected = 255 * ((2.0 * STORED - 1000 - 39.5) / 399 + 0.5).clip(0, 1)
    expected = 255 - expected if kind == "MONOCHROME1" else expected
    np.testing.assert_allclose(source.sample(1)[0, 0], expected, atol=0.51)
    assert (
        np.asarray(Viewer(source).picture(0, 8))[..., 0] == source.sample(1)[0, 0].numpy()
    ).all()


def test_files_without_a_window_share_a_range(tmp_path):
    save(tmp_path / "b/3.dcm", WindowCenter=0, WindowWidth=9)
    save(tmp_path / "b/1.dcm")
    save(tmp_path / "b/2.dcm", STORED // 2)
    bright, dim = load_folder(tmp_path / "b", ["a", "b"]).train.sample(3)[:2].float()
    np.testing.assert_allclose(bright / 2, dim, atol=1)


def test_colours_and_a_picture_past_the_limit(tmp_path):
    save(tmp_path / "a/1.dcm", colours := np.arange(48, dtype="u1").reshape(4, 4, 3), "RGB")
    found = load_folder(tmp_path / "a", ["a", "b"]).train.sample(1)[0]
    assert (found.permute(1, 2, 0).numpy() == colours).all()
    save(tmp_path / "b/1.dcm", Rows=60_000, Columns=60_000)
    with pytest.raises(UserError, match="the limit is 500,000,000"):
        load_folder(tmp_path / "b", ["a", "b"])


def test_the_export_agrees_and_no_patient_enters_a_run_folder(tmp_path):
    for number in range(8):
        pixels = (STORED.T if number % 2 else STORED) + np.int16(number)
        file = tmp_path / f"scans/train/{number % 2}/{number}.dcm"
        save(file, pixels, WindowCenter=600, WindowWidth=900)
    out, settings = tmp_path / "run", {"train.steps": 20}
    result = deepal.run("linear", tmp_path / "scans", budget=6, out=out, settings=settings)
    save(tmp_path / "new/1/0.dcm", STORED[::-1].copy(), WindowCenter=600, WindowWidth=900)
    deepal.evaluate(result, tmp_path / "new")
    deepal.export(result, out=out / "model")
    command = sys.executable, out / "model/predict.py", file
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split("\t")
    ((_, label, confidence),) = deepal.predict(result, file)
    assert (said[1], float(said[2])) == (label, pytest.approx(confidence, abs=2e-3))
    deepal.run("linear", tmp_path / "scans", labeler="files", out=out / "sheets")
    assert not [x for x in out.rglob("*.*") if PATIENT.encode() in x.read_bytes()]
