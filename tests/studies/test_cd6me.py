import unit_trees

import jfer

UNITS = (1, 2, 4, 5, 6, 7, 9, 10, 12, 14, 15, 17)


def test_the_preset_leaves_each_of_the_six_out(tmp_path, one_program):
    root = unit_trees.cd6me(tmp_path / "six")
    small = {"train.epochs": 1, "flow.size": 28, "face.size": 16}
    result = jfer.evaluate("sssnet-cd6me", root, out=tmp_path / "run", overrides=small)
    assert (result.metrics["folds"], result.metrics["protocol"]) == (6, "lodo")
    assert result.metrics["units"] == [f"AU{unit}" for unit in UNITS]
    sizes = {name: scores["samples"] for name, scores in result.metrics["per_dataset"].items()}
    assert sizes == {"casme": 2, "casme2": 4, "samm": 3, "4dme": 3, "mmew": 2, "casme3": 3}
    # Of the made-up sheets, only MMEW's names unit 5, so the others are masked there.
    assert result.metrics["per_unit"]["AU5"]["samples"] == 2
