import io

import matplotlib as mpl
import numpy as np
import pytest
from sklearn.decomposition import PCA

from jfer.reports import figures, panels
from jfer.reports.embeddings import by_tsne, embedding_panel, principal_components
from jfer.reports.figures.stored import pack, unpack
from jfer.reports.paper import citations
from jfer.tasks import plots

NAME = "$a_b$ é"
VALUES = np.arange(12).reshape(4, 3) / 12
PANELS = [
    panels.Curves("", "", "x", "y", np.arange(1, 4), {NAME: VALUES + 1}, log_x=True, log_y=True),
    panels.Gallery("", "", [NAME], {"r": VALUES[None]}, notes={"r": ["0.5"]}),
    panels.FaceMaps("", "", "unit", {NAME: VALUES, "b": VALUES, "c": VALUES}),
    panels.Timelines("", "", "x", [NAME, "b", "c"], {"clip": (np.arange(4), VALUES)}),
    panels.Mistakes("", "", ["id"], [NAME], ["b"], np.zeros((1, 8, 8), np.uint8)),
    embedding_panel(VALUES, {"class": np.array([NAME, "b"] * 2)}, is_test=np.arange(4) < 2),
    plots.Scores("x", "y", [1, 10, 100, 1000], {NAME: VALUES}, ("chance", 0.5)),
    plots.Confusion("", "", [NAME, "b"], np.array([[3, 1], [0, 0]])),
    plots.Agreement("", "", {NAME: VALUES[:, :2], "none": np.zeros((0, 2))}),
]


@pytest.mark.parametrize("panel", PANELS, ids=lambda panel: type(panel).__name__)
def test_each_kind_saves_at_column_width_with_truetype_fonts(panel):
    figure, pdf = figures.figure(panel, "NOT leak-free"), io.BytesIO()
    figure.savefig(pdf, format="pdf")  # as a user would, under matplotlib's own settings
    assert figure.get_figwidth() == 3.15 and mpl.rcParams["pdf.fonttype"] == 3
    assert b"/FontFile2" in pdf.getvalue() and b"/Type3" not in pdf.getvalue()
    drawn = figure.get_tightbbox()
    assert (drawn.min >= 0).all() and (drawn.max <= figure.get_size_inches()).all()  # none is cut
    assert NAME in "".join(text.get_text() for text in figure.findobj(mpl.text.Text))
    assert any(NAME in list(cells) for cells in figures.figure_numbers(panel).values())


def test_stored_panels_come_back_as_they_were():
    table = panels.Table("t", "c", {"a": [np.float32(0.5), 1], "b": np.array(["x", None], object)})
    stored = [table, *PANELS[:7]]
    with np.load(io.BytesIO(pack({"panels": stored}))) as arrays:
        for before, after in zip(stored, unpack(arrays)["panels"], strict=True):
            assert type(before) is type(after)
            np.testing.assert_equal(vars(before), vars(after))


@pytest.mark.parametrize("width", [5, 60])
def test_principal_components_are_scikit_learns(rng, width):
    vectors = rng.normal(size=(20, width)) * np.arange(1, width + 1)
    ours, theirs = principal_components(vectors)[:, :3], PCA(3).fit_transform(vectors)
    np.testing.assert_allclose(abs(ours), abs(theirs), atol=2e-3)


def test_equal_embeddings_get_no_t_sne():
    assert by_tsne(embedding_panel(np.ones((30, 1)), {"class": np.zeros(30)})) is None


def test_every_citation_has_its_entry():
    tables = citations.DATASETS, citations.BENCHMARKS, citations.METHODS, vars(citations)
    cited = [one for table in tables for one in table.values() if isinstance(one, citations.Cited)]
    keys = {key for one in cited for key in one.keys}
    assert citations.bibtex(keys).count("\n  author = ") == len(keys) > 25
