"""Reading one cell of a table: its text, whether it is missing, and the value that it holds.

A parser returns the cell in the one form in which a `Dataset` stores it, or raises `ValueError`.
"""

import datetime
import math
import re
import unicodedata

_MISSING = frozenset(
    {"NA", "na", "N/A", "n/a", "#N/A", "#n/a", "#NA", "<NA>", "NaT", "None", "NULL", "null", "Null"}
    | {"nan", "NaN", "NAN", "-nan", "\\N"}
)
# `none` is a usual class, and `-` stands beside `+`, so these count only outside the labels.
_NOTHING = frozenset({"none", "NONE", "-", "--", "\N{EN DASH}", "\N{EM DASH}"})
_SPREADSHEET_ERROR = re.compile(r"#[A-ZÀ-Þ_/0¡¿]+[!?]|#N/?[VD]|#{3,}|Err:\d+")
_CLOCK = re.compile(r"(?:(\d+):(?=[0-5]?\d:))?(\d+):([0-5]?\d(?:\.\d+)?)")
_AMOUNT_OF_TIME = re.compile(r"(.*?) ?(ms|s|secs?|seconds?)?", re.I | re.S)
_FARTHEST_PIXEL = 1e5


class ExplainedCellError(ValueError):
    """A cell cannot be read, and the message completes the sentence that starts with the cell."""


class TimeAsFrameError(ExplainedCellError):
    """A cell that should hold a frame number may hold a time."""


def cell_text(value: object) -> str:
    """A cell as its author sees it: 3.0 is `3`, and NaN, NaT and pandas' NA are blank."""
    if isinstance(value, str):
        return value.strip()
    # Comparing pandas' NA with itself gives NA again, which has no truth value.
    if value is None or str(value) == "<NA>" or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds()} s"
    return (value.decode() if isinstance(value, bytes) else str(value)).strip()


def visible(cell: str) -> str:
    """The text without zero-width characters, and with full-width ones in their usual form.

    The apostrophe that makes a spreadsheet take `'01` as text is dropped too.
    """
    if not cell.isascii():
        letters = unicodedata.normalize("NFKC", cell)
        cell = "".join(letter for letter in letters if unicodedata.category(letter) != "Cf")
    return cell.strip().removeprefix("'")


def header_key(header: str) -> str:
    """A header in lower case and without spaces."""
    return "".join(visible(header).casefold().split())


def is_missing(cell: str, column: str) -> bool:
    """Whether a cell holds what R, pandas, a database or a spreadsheet writes for no value.

    Letter case counts, so that Nan and Nat remain people. A spreadsheet's error, such as `#REF!`,
    is a missing label or subject. In other columns it is a cell that cannot be read.
    """
    text = visible(cell)
    if not text or text in _MISSING or (column != "label" and text in _NOTHING):
        return True
    if column == "subject" and not text.strip("?./"):
        return True
    return column in ("label", "subject", "gender") and bool(_SPREADSHEET_ERROR.fullmatch(text))


def frame_number(cell: str) -> str:
    """A whole number, whose thousands may be set apart where that cannot be a decimal point."""
    advice = "Write frame numbers as plain digits, and times under start and end"
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell):
        whole = re.sub(r"\D", "", cell)
        raise TimeAsFrameError(f"is ambiguous: it may be frame {whole} or seconds. {advice}")
    if re.fullmatch(r"[1-9]\d{0,2}([.,'\s])\d{3}(\1\d{3})*", cell):
        return re.sub(r"\D", "", cell)
    if re.fullmatch(r"\d+(:\d+)+([.,]\d+)?|[\d.,]+ ?m?s", cell):
        raise TimeAsFrameError(f"is a time and not a frame number. {advice}")
    frame = _number(cell)
    if not 0 <= frame < 1e15:
        raise ValueError
    if not frame.is_integer():
        raise TimeAsFrameError(f"is ambiguous: it is no whole frame, and may be seconds. {advice}")
    return str(int(frame))


def _number(text: str) -> float:
    if "_" in text:  # Python would read 1_2 as 12
        raise ValueError
    return float(text.replace(",", "."))


def number(cell: str) -> float:
    """A finite number, with a decimal point or a decimal comma."""
    value = _number(cell.replace("\N{MINUS SIGN}", "-"))
    if not abs(value) < 1e18:
        raise ValueError
    return value


def seconds(cell: str) -> str:
    """Plain seconds, from `90.5`, `90.5 s`, `90500 ms`, `1:30.5` or `0:01:30.5`."""
    if clock := _CLOCK.fullmatch(cell.replace(",", ".")):
        hours, minutes, rest = (float(part or 0) for part in clock.groups())
        time = 3600 * hours + 60 * minutes + rest
    else:
        amount, unit = _AMOUNT_OF_TIME.fullmatch(cell).groups("")  # type: ignore[union-attr]
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", amount):
            raise ExplainedCellError("is ambiguous. Write a decimal point, and no other separator")
        # Where a decimal separator follows, any other one sets thousands apart.
        if grouped := re.fullmatch(r"([1-9]\d{0,2}(?:([.,' ])\d{3})+)(?!\2)([.,]\d+)", amount):
            amount = grouped[1].replace(grouped[2], "") + grouped[3]
        time = _number(re.sub(r"[' ](?=\d{3}\b)", "", amount)) / (
            1000 if unit.lower() == "ms" else 1
        )
    if not 0 <= time < 1e9:
        raise ValueError
    return cell_text(round(time, 6))


def frame_rate(cell: str) -> str:
    """Frames a second, from `29.97`, `29,97`, `30 fps` or `30000/1001`."""
    if re.fullmatch(r"[1-9][.,]000", cell):
        raise ExplainedCellError(f"is ambiguous: write {cell[0]} or {cell[0]}000")
    frames, _, time = re.sub(r"(?i) ?(fps|hz)$", "", cell).partition("/")
    period = _number(time or "1")
    if not (period > 0 and 0 < _number(frames) / period < math.inf):
        raise ValueError
    return cell_text(_number(frames) / period)


def yes_or_no(cell: str) -> str:
    """`yes`, or blank for no."""
    if cell.lower() in ("yes", "y", "true", "t", "1", "1.0"):
        return "yes"
    if cell.lower() in ("no", "n", "false", "f", "0", "0.0"):
        return ""
    raise ValueError


def _coordinates(cell: str) -> list[float]:
    text = re.sub(r"[][()]", " ", cell).strip(" ,;")
    numbers = [float(number) for number in re.split(r"[\s,;]+", text)]
    if not all(abs(number) < _FARTHEST_PIXEL for number in numbers):
        raise ValueError
    return numbers


def _four_pixels(cell: str) -> list[float]:
    if len(cell.split()) == 4:  # so a comma between digits is a decimal comma
        cell = re.sub(r"(?<=\d),(?=\d)", ".", cell)
    numbers = _coordinates(cell)
    if len(numbers) != 4:
        raise ValueError
    if 0 < max(numbers) < 2:
        raise ExplainedCellError("is in fractions of the picture. Write it in pixels")
    return numbers


def box(cell: str) -> str:
    """Left, top, width and height in pixels."""
    numbers = _four_pixels(cell)
    if min(numbers[2:]) < 1:
        raise ValueError
    return " ".join(f"{number:g}" for number in numbers)


def eyes(cell: str) -> str:
    """x and y of one eye and then of the other, in pixels."""
    numbers = _four_pixels(cell)
    if math.dist(numbers[:2], numbers[2:]) < 1:
        raise ValueError
    return " ".join(f"{number:g}" for number in numbers)


def points(cell: str) -> str:
    """x and y of three or more points."""
    numbers = _coordinates(cell)
    if len(numbers) < 6 or len(numbers) % 2:
        raise ValueError
    return " ".join(f"{number:.4g}" for number in numbers)


def age(cell: str) -> str:
    """Years or a band. A spreadsheet may have turned the band 3-9 into a date."""
    text = "".join(cell.split()).replace("–", "-").replace(",", ".")
    if not re.fullmatch(r"[0-9]{1,3}(\.[0-9]+|-[0-9]{1,3}|\+)?", text):
        raise ValueError
    return text
