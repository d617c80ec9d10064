"""The corrections that the benchmark CD6ME makes to the makers' sheets.

They are those of the loaders in the MEB library (Varanka, Li, Peng and Zhao, "Data leakage and
evaluation issues in micro-expression analysis"). MEB gives them by row. Where that row's clip is
known, they go by its name, so they hold in any edition. The others go by row, counted from 0, and
are made only in a sheet with as many rows as MEB's.

- CASME, 189 rows: by row, the key frames of 5 clips.
- CASME II, 256 rows (the sheet of 2014 has 255): by name, 2 apexes; by row, 21 apexes, those two
  among them, and an offset.
- SAMM, 159 rows: by name, 3 apexes, an offset, and 5 cells with "or".
- 4DME, 267 rows: by row, two rows that have each other's coding.
- MMEW, 300 rows: by row, the apex and offset of 16 clips.
- CAS(ME)³ part A, 860 rows: by name, the key frames of 5 clips.
"""

import copy
from collections.abc import Mapping

from jfer.datasets.tables.sheets import Sheet
from jfer.media.files import unpadded

type _Changes = Mapping[str, object]


def _frames(
    onset: int | None = None, apex: int | None = None, offset: int | None = None
) -> _Changes:
    given = {"onsetframe": onset, "apexframe": apex, "offsetframe": offset}
    return {column: frame for column, frame in given.items() if frame is not None}


# By subject and clip, and in CAS(ME)³ the onset too, since a video holds several events.
_BY_NAME: Mapping[str, Mapping[str, _Changes]] = {
    "casme2": {"4/ep12_1f": _frames(apex=279), "5/ep9_5f": _frames(apex=81)},
    "samm": {
        "13/13_1_9": _frames(offset=5739),
        "28/28_4_1": _frames(apex=1105),
        "32/32_3_1": _frames(apex=4945),
        "32/32_3_2": _frames(apex=5130),
        # The coders wrote "or" here.
        "7/7_6_1": {"actionunits": "R12+R15"},
        "7/7_6_5": {"actionunits": "R12+R15"},
        "11/11_4_2": {"actionunits": "L14"},
        "14/14_5_2": {"actionunits": "R14"},
        "35/35_7_2": {"actionunits": "R14A"},
    },
    "casme3": {
        "spno.149/d/112": _frames(apex=123),
        "spno.214/c/5": _frames(offset=34),
        "spno.216/e/0": _frames(onset=1, apex=1),
        "spno.40/e/1812": _frames(offset=1845),
        "spno.40/e/2327": _frames(offset=2403),
    },
}

_CASME2_APEXES = {
    **{29: 279, 35: 68, 43: 77, 45: 81, 51: 166, 53: 100, 117: 187, 118: 89, 126: 80, 136: 88},
    **{147: 134, 155: 231, 168: 53, 170: 329, 177: 111, 202: 91, 203: 103, 234: 98, 237: 153},
    238: 98,
}
_MMEW_APEXES_AND_OFFSETS = {
    **{33: (40, 75), 35: (15, 54), 36: (46, 59), 37: (20, 98), 38: (25, 80), 39: (20, 93)},
    **{40: (23, 58), 41: (28, 61), 42: (32, 68), 142: (56, 88), 143: (32, 80), 145: (27, 85)},
    **{146: (22, 61), 148: (29, 108), 154: (31, 72), 156: (38, 106)},
}
_BY_ROW: Mapping[str, Mapping[int, _Changes]] = {
    "casme": {
        40: _frames(100, 120, 149),
        42: _frames(101, 110, 119),
        43: _frames(57, 65, 74),
        54: _frames(offset=40),
        140: _frames(offset=142),
    },
    "casme2": {
        60: _frames(apex=78, offset=91),
        **{row: _frames(apex=apex) for row, apex in _CASME2_APEXES.items()},
    },
    "mmew": {row: _frames(None, *frames) for row, frames in _MMEW_APEXES_AND_OFFSETS.items()},
}
_SWAPPED_IN_4DME = (144, 145)
_NAMING_COLUMNS = ("subject", "filename", "onsetframe", "apexframe", "offsetframe")

ROWS = frozendict(
    {"casme": 189, "casme2": 256, "samm": 159, "4dme": 267, "mmew": 300, "casme3": 860}
)
"""CD6ME's datasets, and the rows in MEB's sheet of each."""


def _swapped(table: Sheet) -> dict[int, _Changes]:
    """Two rows of 4DME's sheet have each other's coding."""
    coding = [column for column in table.columns if column not in _NAMING_COLUMNS]
    pairs = zip(_SWAPPED_IN_4DME, reversed(_SWAPPED_IN_4DME), strict=True)
    return {row: {key: table.columns[key][other] for key in coding} for row, other in pairs}


def corrected(name: str, table: Sheet) -> tuple[Sheet, list[str]]:
    """A dataset's sheet as CD6ME reads it, and a note if it is not the edition that MEB corrects.

    Args:
        name: one of `ROWS`.
        table: with the headers of CASME II's sheet.
    """
    changes, named = dict[int, _Changes](), _BY_NAME.get(name, {})
    for row, (_, cells) in enumerate(table):
        clip = unpadded(f"{cells['subject']}/{cells['filename']}")
        changes[row] = named.get(clip) or named.get(f"{clip}/{cells['onsetframe']}", {})
    count, notes = len(table.row_numbers), []
    if count == ROWS[name]:
        changes |= _swapped(table) if name == "4dme" else _BY_ROW.get(name, {})
    else:
        by_row = name in (*_BY_ROW, "4dme")
        skipped = ", so MEB's corrections that go by row are not made" if by_row else ""
        notes.append(f"{table.path.name} has {count} clips, and CD6ME's has {ROWS[name]}{skipped}.")
    columns = {
        key: [str(changes[row].get(key, cell)) for row, cell in enumerate(cells)]
        for key, cells in table.columns.items()
    }
    return copy.replace(table, columns=columns), notes
