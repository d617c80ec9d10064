from pathlib import Path

import numpy as np
import pytest
from helpers import write_image

from jfer.datasets.readers.arrays import from_arrays
from jfer.datasets.readers.manifest import read_manifest
from jfer.deployment.remarks import remark_on, with_remarks


def remarks(dataset):
    dataset = with_remarks(dataset)
    return [remark_on(dataset, row).split(". ")[0] for row in range(len(dataset))]


@pytest.mark.parametrize(
    "above",
    ["", "gone.png,,\n", ",years,frames\n"],
    ids=["nothing", "a missing file", "a row of units"],
)
def test_a_note_reaches_its_own_row_of_a_manifest(above):
    for name in ("a.png", "b.png"):
        write_image(Path(name), np.zeros((8, 8), np.uint8))
    Path("rows.csv").write_text(f"path,age,onset\n{above}A.PNG,old,\nb.png,30,\n")
    first, second = remarks(read_manifest(Path("rows.csv"), labelled=False))
    assert first.startswith(f"rows.csv, row {3 if above else 2}: age 'old'")
    assert second == ""


def test_a_note_reaches_its_own_row_of_named_arrays_and_a_general_one_reaches_all():
    columns = {"id": list("abc"), "onset": ["soon", "", ""], "age": ["", "", "old"]}
    dataset = from_arrays({"features": np.eye(3), **columns}, labelled=False)
    second, third = remarks(dataset.noting("For all."))
    assert second == "For all"
    assert third.startswith("arrays, index 2: age 'old'")
