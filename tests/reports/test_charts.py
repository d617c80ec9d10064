"""The report's own charts, read back from their SVG."""

import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from jfer.reports import panels
from jfer.reports.embeddings import embedding_panel
from jfer.reports.figures.charts import axis_for
from jfer.reports.run_page import _drawn

NAME = '<b>"&'
VALUES = np.arange(12).reshape(4, 3) / 12


def parsed(panel):
    html = re.sub(r"<img (.*?)>", r"<img \1/>", str(_drawn(panel)))
    return ElementTree.fromstring(f"<div>{html}</div>")


@pytest.mark.parametrize(
    "panel",
    [
        panels.Curves("", "", NAME, NAME, np.arange(1, 4), {NAME: VALUES}, log_x=True, log_y=True),
        panels.Curves("", "", "", "", np.arange(1), {NAME: np.full((2, 1), np.nan)}),
        panels.Gallery("", "", [NAME], {NAME: VALUES[None]}, notes={NAME: [NAME]}),
        panels.FaceMaps("", "", NAME, {NAME: VALUES * 0}),
        panels.Timelines("", "", NAME, [NAME, "b", "c"], {NAME: (np.arange(4), VALUES)}),
        panels.Mistakes("", "", [NAME], [NAME], ["b"], np.zeros((1, 8, 8), np.uint8)),
        panels.Table("", "", {NAME: [NAME]}),
        embedding_panel(np.ones((2, 1)), {NAME: np.array([NAME, "b"])}),
    ],
    ids=lambda panel: type(panel).__name__,
)
def test_text_stays_text_and_every_length_is_a_number(panel):
    assert NAME in "".join(parsed(panel).itertext())
    assert not re.search(r"\b(nan|inf)\b", _drawn(panel))


@pytest.mark.parametrize("is_log", [False, True])
def test_the_median_passes_through_the_ticks_of_its_values(is_log):
    folds = np.array([[1.0, 2, 5], [1, 2, 5], [4, 4, 4]])
    chart = parsed(panels.Curves("", "", "", "", np.array([10, 20, 30]), {"": folds}, log_y=is_log))
    texts = list(chart.iter("text"))
    x_of = {text.text: float(text.get("x")) for text in texts if text.get("y") == "18"}
    y_of = {text.text: float(text.get("y")) for text in texts if text.get("dy")}
    median = chart.findall("svg/path[@stroke-width='2']")[0].get("d")
    points = np.array(re.findall(r"[-\d.]+", median), float).reshape(3, 2)
    assert points.tolist() == [[x_of[x], y_of[y]] for x, y in zip(["10", "20", "30"], "125")]
    assert y_of["5"] < y_of["2"] < y_of["1"]  # SVG's y points down


@given(arrays(np.float32, st.integers(0, 4), elements=st.floats(width=32)), st.booleans())
def test_an_axis_holds_its_values_and_a_few_ticks(values, is_log):
    axis = axis_for(values, 100, is_log=is_log)
    places = axis.place(np.array([*values, *axis.ticks]))
    assert ((places >= 0) & (places <= 100) | ~np.isfinite(places)).all()
    assert 2 <= len(axis.ticks) <= 8


def test_charts_need_no_matplotlib():
    program = (
        "import sys, numpy as np; from jfer.reports import panels, run_page; "
        "run_page._drawn(panels.Curves('', '', '', '', np.arange(2), {'': np.eye(2)})); "
        "assert 'matplotlib' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
