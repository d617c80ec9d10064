import pytest
from hypothesis import given
from hypothesis import strategies as st

from jfer.datasets.tables import cells
from jfer.datasets.tables.units import action_units


@pytest.mark.parametrize(
    ("parse", "cell", "stored"),
    [
        (cells.frame_number, "1 200", "1200"),
        (cells.frame_number, "1.200.000", "1200000"),
        (cells.frame_number, "12,00", "12"),
        (cells.seconds, "1.520", "1.52"),
        (cells.seconds, "1,5 s", "1.5"),
        *((cells.seconds, cell, "1250.5") for cell in ("1,250.5", "1.250,5", "1 250,5")),
        (cells.seconds, "90:00", "5400"),
        (cells.frame_rate, "50/2 fps", "25"),
        (cells.box, "[40, 25, 90, 90]", "40 25 90 90"),
        (cells.box, "40,5 25 90 90", "40.5 25 90 90"),
        (action_units, "AU6:2 AU12:4", "6 12"),
        (action_units, "12(4)+25(2)", "12 25"),
        (action_units, "AU1=0;AU12=1", "12"),
        (action_units, "{'AU06_r': 0.0, 'AU12_r': 2.5}", "12"),
        (action_units, "L12 or L14", "12 14"),
        (action_units, "ref(7B)+43", "7 43"),
        (action_units, "R14+17+soft focus", "14 17"),
        (action_units, "4+4+7(k)", "4"),
        (action_units, "1, 2, 5", "1 2 5"),
        (action_units, "12.0", "12"),
        (action_units, "0", ""),
    ],
)
def test_a_cell_is_stored_in_one_form(parse, cell, stored):
    assert parse(cell) == stored


@pytest.mark.parametrize(
    "cell",
    ["0 0 1 0", "[0, 0, 2, 3]", "1 1 2", "0010", "0.2 1.4", "AU6-2 AU12-4", "AU6 2 AU12 4", "1:12"],
)
def test_numbers_that_may_not_be_units_are_unreadable(cell):
    with pytest.raises(ValueError, match="^$|vector"):
        action_units(cell)


def test_a_vector_with_no_zero_is_known_by_its_column():
    with pytest.raises(ValueError, match="vector"):
        action_units("1 2 3", frozenset({3}))


@given(st.integers(0, 10**8))
def test_a_time_is_the_same_on_a_clock_and_in_seconds(milliseconds):
    minutes, rest = divmod(milliseconds, 60_000)
    clock = f"{minutes // 60}:{minutes % 60:02}:{rest / 1000:06.3f}"
    for cell in (clock, f"{minutes}:{rest / 1000:06.3f}", f"{milliseconds} ms"):
        assert float(cells.seconds(cell)) == milliseconds / 1000


@given(st.dictionaries(st.integers(1, 64), st.integers(0, 5), min_size=1))
def test_intensities_never_become_units(intensities):
    cell = " ".join(f"AU{unit}:{level}" for unit, level in intensities.items())
    present = sorted(unit for unit, level in intensities.items() if level)
    assert action_units(cell).split() == list(map(str, present))
