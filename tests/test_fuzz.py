import openpyxl
import pytest
from fuzz import failures, fuzz

import jfer


def test_damaged_files_are_read_or_refused_and_nothing_else():
    outcomes = fuzz(150)
    assert failures(outcomes) == []
    assert {kind for kind, _ in outcomes.values()} == {"read", "refused"}


@pytest.mark.parametrize("corner", ["XFD1048576", "AH1000000"])
def test_a_value_in_a_sheets_far_corner_is_refused(corner):
    book = openpyxl.Workbook()
    book.active.append(["path", "label"])
    book.active[corner] = "stray"
    book.save("clips.xlsx")
    with pytest.raises(jfer.JferError, match="Cell limit|1,000,000 rows and 34 columns"):
        jfer.load_dataset("clips.xlsx")
