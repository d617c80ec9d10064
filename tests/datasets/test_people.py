import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jfer


def people(*subjects):
    count = len(subjects)
    arrays = {"features": np.ones((count, 1)), "label": ["joy"] * count, "subject": subjects}
    return jfer.load_dataset(arrays).groups.tolist()


@pytest.mark.parametrize(
    "other", ["s01", "S_01", "S 01", "S-01", "'S01", "S\u200b01", "\uff33\uff10\uff11"]
)
def test_spellings_that_cannot_be_two_people_are_one(other):
    assert people("S01", other) == ["S01", "S01"]


@pytest.mark.parametrize(
    "pair",
    [("S01", "1"), ("S01", "sub-01"), ("1", "1.00"), ("P7", "participant 07"), ("José", "Jose")],
)
def test_spellings_that_may_be_two_people_are_refused_by_name(pair):
    with pytest.raises(jfer.JferError, match="subjects '{}' and '{}'".format(*pair)):
        people(*pair)


def test_different_people_stay_apart():
    subjects = [
        "1_12",
        "11_2",
        "S1",
        "P1",
        "M2",
        "F2",
        "2",
        "-2",
        "20",
        "Nan",
        "N.A.",
        "かき",
        "がき",
    ]
    assert people(*subjects) == subjects


@given(st.lists(st.tuples(st.integers(1, 120), st.integers(1, 120)), min_size=1, unique=True))
def test_different_numbers_are_different_people(numbers):
    assert len(set(people(*(f"g{group}_{member}" for group, member in numbers)))) == len(numbers)
