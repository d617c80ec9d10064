import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import command, read_rows, write_rows
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

import jfer
from jfer.reports.paper.latex_table import latex_table
from jfer.reports.paper.latex_text import escape
from jfer.reports.paper.layout import Column, Entry, PaperTable, text_column
from jfer.reports.paper.score_tables import ScoreRow, pooled_table
from jfer.tasks.task import Metric

NAMES = [
    "a_b 50%",
    "R&D Müller",
    "ñ ą ő đ 中 λ",
    "$x^2$ {#1}",
    "long_" * 30,
    "Nguyễn",
    "[x]",
    "~\\",
]
LABELS = np.arange(96) % 3
SOURCES = np.array(["samm", "casme2", "smic", "my_lab"])[np.arange(96) // 24]


def predicted(wrong):
    """Wrong on the first rows of each of 12 subjects."""
    return (LABELS + (np.arange(96) % 8 < wrong)) % 3


def table(name, wrong, **more):
    columns = zip(LABELS, predicted(wrong), SOURCES)
    rows = [
        {"id": row, "subject": row // 8, "label": true, "predicted": given, "dataset": source}
        | more
        for row, (true, given, source) in enumerate(columns)
    ]
    return write_rows(name, rows)


@pytest.fixture(scope="module")
def eight(tmp_path_factory):
    folder = tmp_path_factory.mktemp("eight")
    files = [table(folder / f"{n}.csv", wrong) for n, wrong in enumerate([4, 4, 1, 2, 3, 5, 6])]
    files.append(table(folder / "leaky.csv", 0, leak_free="false"))
    return jfer.compare(*files, names=NAMES, out=folder / "out")


def test_the_best_honest_row_is_bold_and_adjusted_differences_are_marked(eight):
    lines = (eight.folder / "table.md").read_text().splitlines()[2:10]
    assert ["**" in line for line in lines] == [row == 2 for row in range(8)]
    assert ["\\* (" in line for line in lines] == [False, False] + [True] * 6
    assert float(read_rows(eight.folder / "table.csv")[2]["p"]) == 7 * 2 / 2**12
    assert "NOT leak-free" in lines[7] and "R&amp;D" in eight._repr_html_()


def test_each_source_has_its_own_scores_in_the_fields_order(eight):
    row = read_rows(eight.folder / "table-by-dataset.csv")[3]
    for source in set(SOURCES):
        chosen = source == SOURCES
        expected = f1_score(LABELS[chosen], predicted(2)[chosen], average="macro")
        assert float(row[f"{source}/uf1"]) == pytest.approx(expected)
    header = (eight.folder / "table-by-dataset.md").read_text().splitlines()[0]
    assert header.startswith("| Run | Full UF1 | Full UAR | SMIC UF1 | SMIC UAR | CASME II UF1")


def test_the_lowest_error_is_bold_with_all_that_print_like_it():
    error = Metric("e", "Error", higher_is_better=False)
    rows = [ScoreRow({"Run": ""}, {"e": e, "intervals": {}}) for e in (0.3, 0.1, 0.1001, None)]
    (column,) = pooled_table("", rows, [error], []).scores
    assert [entry.is_best for entry in column.entries] == [False, True, True, False]


def test_names_must_fit_the_runs():
    result = command("compare", table("a.csv", 1), table("b.csv", 2), "--name", "one")
    assert result.exit_code == 2 and "2 runs and 1 different names" in result.output


@given(st.text(max_size=30))
def test_any_text_becomes_printable_ascii(text):
    assert escape(text).isascii() and escape(text).isprintable()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("layout", ["onecolumn", "twocolumn"])
def test_tables_fit_the_page(eight, layout):
    entries = [Entry("-0.500", (-0.61, -0.4), is_best=True, is_significant=True)] * 45
    scores = [Column("UF1", entries, group=f"set {n // 2}") for n in range(16)]
    notes = ["a/path_" * 40, *["A note."] * 500]
    large = PaperTable(
        "Large.",
        [text_column("Run", [NAMES[n % 8] for n in range(45)])],
        scores,
        [["why"]] * 45,
        notes,
    )
    Path("large.tex").write_text(latex_table(large, "large", "large"))
    shutil.copytree(eight.folder, "out")
    Path("page.tex").write_text(
        rf"\documentclass[{layout}]{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}"
        r"Text.\input{out/table}\input{out/table-by-dataset}\input{large}\end{document}"
    )
    line = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "-draftmode", "page.tex"]
    subprocess.run(line, capture_output=True, check=True)
    log = Path("page.log").read_text(encoding="latin-1")
    assert not [sign for sign in ("Overfull", "too large", "Missing character") if sign in log]
