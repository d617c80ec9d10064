import numpy as np
import pytest
import trees
from hypothesis import given
from hypothesis import strategies as st

import jfer
from jfer.datasets.targets import known_units, unit_targets, value_targets
from jfer.errors import JferError

NAN = np.nan


def load(settings=None, **columns):
    count = len(next(iter(columns.values())))
    return jfer.load_dataset({"features": np.eye(count), **columns}, settings or {})


def marks(dataset, units):
    """For each row, a sign for each unit: present, absent or unknown."""
    present, known = unit_targets(dataset, units)
    assert not (present & ~known).any()
    return ["".join(row) for row in np.where(known, np.where(present, "+", "-"), "?")]


def manifest(folder, text):
    for name in "abcd":
        (folder / f"{name}.png").touch()
    (folder / "rows.csv").write_text(text)
    return folder / "rows.csv"


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("4+L10", "+-+--"),
        ("R12B", "---+-"),
        (12.0, "---+-"),
        ("L12 or L14", "---++"),
        ("ref(7B)+43", "-+---"),
        ("10A/B", "--+--"),
        ("R14+17+soft focus", "----+"),
        ("AU4(k)+AU7", "-+---"),
        ("L12(k)+R12", "---+-"),
        ("4(k)", "-----"),
        ("0", "-----"),
        ("none", "-----"),
        ("12B ?", "---+-"),
        ("4+?", "+????"),
        ("?", "?????"),
        ("", "?????"),
        ("NA", "?????"),
        ("chewing", "?????"),
        ("0 1 0 0 1", "?????"),
    ],
)
def test_a_cell_of_units(cell, expected):
    dataset = load(aus=np.array([cell, "4+7+10+12+14"], object))
    assert marks(dataset, [4, 7, 10, 12, 14]) == [expected, "+++++"]


@pytest.mark.parametrize("settings", [{}, {"units": [4, 12, 17]}])
def test_a_unit_that_a_source_never_coded_is_unknown_there(settings):
    dataset = load(settings, aus=["4", "12", "4+12(k)", "17"], dataset=list("aabb"))
    assert marks(dataset, [4, 12, 17]) == ["+-?", "-+?", "+--", "--+"]
    assert known_units(dataset) == [4, 12, 17]


def test_rows_that_are_left_out_later_still_show_what_was_coded():
    dataset = load({"units": [4, 12]}, aus=["4", "12"]).without({1: "no face"})
    assert marks(dataset, [4, 12]) == ["+-"]
    assert [sample.id for sample in dataset.unusable] == ["1"]


def test_joined_datasets_keep_their_own_masks(tmp_path):
    np.savez(tmp_path / "b.npz", features=np.eye(2), label=["x", "y"], valence=[0.5, 0.25])
    settings = {"join": [str(tmp_path / "b.npz")], "units": [4], "values": ["valence"]}
    dataset = load(settings, aus=["4", "0"])
    assert marks(dataset, [4]) == ["+", "-", "?", "?"]
    np.testing.assert_equal(value_targets(dataset, ["valence"])[0].T, [[NAN, NAN, 0.5, 0.25]])


@pytest.mark.parametrize("settings", [{}, {"units": [6, 12]}])
def test_a_column_for_each_unit(tmp_path, settings):
    path = manifest(tmp_path, "path,AU06,AU12_r,AU12_c\na.png,0,0.3,0\nb.png,3,2.5,1\nc.png,-1,,\n")
    dataset = jfer.load_dataset(path, settings)
    assert marks(dataset, [6, 12]) == ["--", "++", "??"]
    values, _ = value_targets(dataset, ["au6", "AU12"])
    np.testing.assert_equal(values, [[0, 0.3], [3, 2.5], [NAN, NAN]])


def test_intensities_are_values_where_they_are_coded():
    cells = ["R12B+4", "12(B/C)", "AU12:5", "12", "4", "?", "12+A14", "4"]
    dataset = load(aus=cells, dataset=list("aaaaaabb"))
    values, known = value_targets(dataset, ["au12"])
    np.testing.assert_equal(values[:, 0], [2, 2.5, 5, NAN, 0, NAN, NAN, NAN])
    np.testing.assert_equal(known, ~np.isnan(values))
    with pytest.raises(JferError, match="no intensities of au4"):
        value_targets(dataset, ["au4"])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["0,5", "-2", "", "NA", "\N{MINUS SIGN}1", "-5"], [0.5, NAN, NAN, NAN, -1, NAN]),
        (["-2", "2.5", "?"], [-2, 2.5, NAN]),
        (["-2", "1", "0"], [-2, 1, 0]),
    ],
)
def test_marks_for_no_value_are_masked_and_ratings_are_not(cells, expected):
    np.testing.assert_equal(value_targets(load(valence=cells), ["Valence"])[0][:, 0], expected)


@pytest.mark.parametrize("cell", ["high", "#REF!", "inf", "1_2"])
def test_text_among_values_is_refused_with_its_row(tmp_path, cell):
    path = manifest(tmp_path, f"path,Pain Score\na.png,1\n\nb.png,{cell}\n")
    with pytest.raises(JferError, match=rf"rows.csv, row 4: painscore '{cell}' is not a number"):
        jfer.load_dataset(path, {"values": ["Pain Score"]})


def test_a_comma_before_three_digits_needs_its_column_to_explain_it():
    assert value_targets(load(pain=["1,520", "0,5"]), ["pain"])[0].tolist() == [[1.52], [0.5]]
    with pytest.raises(JferError, match="sample '0': pain '1,520' is ambiguous"):
        value_targets(load(pain=["1,520", "900"]), ["pain"])


def test_an_absent_column_is_refused_with_the_choices():
    with pytest.raises(JferError, match="no column named pane.*are: pain"):
        value_targets(load({"values": ["pane"]}, pain=[1, 2]), ["pane"])


def test_unlabelled_rows_stay_only_for_units_and_values(tmp_path):
    path = manifest(tmp_path, "path,label,aus,pain\na.png,joy,12,1\nb.png,,4,2\n")
    classes = jfer.load_dataset(path)
    assert (classes.ids.tolist(), classes.unusable) == (["a.png"], ())
    assert set(classes.columns) == {"id", "label", "aus"}  # so a run's hashes are as they were
    assert marks(jfer.load_dataset(path, {"units": [4]}), [4]) == ["-", "+"]
    assert jfer.load_dataset(path, {"values": ["pain"]}).columns["pain"].tolist() == ["1.0", "2.0"]


def test_other_arrays_of_a_file_are_columns_if_they_can_be(tmp_path):
    others = {"Pain": [1, 2], "wide": np.eye(2), "objects": np.array([{}, {}]), "seed": 3}
    np.savez(tmp_path / "a.npz", features=np.eye(2), label=["x", "y"], **others)
    assert list(jfer.load_dataset(tmp_path / "a.npz").other_columns) == ["pain"]


@given(st.lists(st.floats(-1e9, 1e9) | st.just(NAN), min_size=1, max_size=6))
def test_numbers_survive_their_text(numbers):
    dataset = load({"values": ["pain"]}, pain=np.array([0.0, *numbers]))
    np.testing.assert_equal(value_targets(dataset, ["pain"])[0][1:, 0], numbers)


@pytest.mark.parametrize("is_newer", [False, True])
def test_affectnet_masks_its_marks_and_uses_faces_of_no_class(tmp_path, is_newer):
    rows = [(1, 0.5, -0.25), (8, -1, 0), (2, -2, -2), (10, -2, -2)]
    lines = []
    for name, (code, valence, arousal) in enumerate(rows):
        if is_newer:
            trees.picture(tmp_path / "val_set" / "images" / f"{name}.jpg")
            (tmp_path / "val_set" / "annotations").mkdir(exist_ok=True)
            for kind, number in zip(("exp", "val", "aro"), (code, valence, arousal), strict=True):
                np.save(tmp_path / "val_set" / "annotations" / f"{name}_{kind}.npy", str(number))
        else:
            trees.picture(tmp_path / "Manually_Annotated_Images" / f"{name}.jpg")
            lines.append(f"{name}.jpg,0,0,9,9,NULL,{code},{valence},{arousal}")
    if not is_newer:
        trees.text(tmp_path / "training.csv", *lines[:2])
        trees.text(tmp_path / "validation.csv", *lines[2:])
    names = ["valence", "arousal"]
    dataset = jfer.load_dataset(tmp_path, {"values": names})
    np.testing.assert_equal(value_targets(dataset, names)[0], [[0.5, -0.25], [-1, 0], [NAN, NAN]])
    assert dataset.unusable == ()
    assert jfer.load_dataset(tmp_path).labels.tolist() == ["happiness", "sadness"]


def test_ckplus_gives_units_and_intensities_of_sequences_with_no_emotion(tmp_path):
    for sequence, codes in (("001", ["1.2e+01 3", "4 0"]), ("002", ["4 0"])):
        for frame in (1, 2):
            trees.picture(tmp_path / "cohn-kanade-images" / "S005" / sequence / f"f_{frame}.png")
        trees.text(tmp_path / "FACS" / "S005" / sequence / "f_2_facs.txt", *codes)
    trees.text(tmp_path / "Emotion" / "S005" / "001" / "f_2_emotion.txt", "5")
    dataset = jfer.load_dataset(tmp_path, {"units": [4, 12]})
    assert marks(dataset, [4, 12]) == ["++", "+-"] and dataset.key_frames(1).apex == 2
    assert value_targets(dataset, ["au12"])[0].tolist() == [[3], [0]]
