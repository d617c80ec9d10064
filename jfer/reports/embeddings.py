"""From embeddings of any length to the points of a picture."""

import copy
from collections.abc import Mapping

import numpy as np
import threadpoolctl
from jaxtyping import Bool, Float
lazy from sklearn.manifold import TSNE

from jfer.reports.panels import Embedding, spread

MOST_POINTS = 2000

_COMPONENTS = 30  # that t-SNE starts from
_PERPLEXITY = 30
_FEWEST_FOR_TSNE = 10


def principal_components(vectors: Float[np.ndarray, "N E"]) -> Float[np.ndarray, "N D"]:
    """The rows' first principal components; zero for those beyond the rows' rank."""
    centred = vectors.astype(np.float32)
    centred[~np.isfinite(centred)] = 0
    centred -= centred.mean(axis=0)
    is_wide = centred.shape[1] > len(centred)  # so the smaller of the two products is decomposed
    with threadpoolctl.threadpool_limits(1, user_api="blas"):  # more spin on a busy machine
        product = centred @ centred.T if is_wide else centred.T @ centred
        variances, directions = np.linalg.eigh(product.astype(float))
    variances, directions = variances[::-1][:_COMPONENTS], directions[:, ::-1][:, :_COMPONENTS]
    points = directions * np.sqrt(variances.clip(0)) if is_wide else centred @ directions
    return np.pad(points, ((0, 0), (0, max(0, 2 - points.shape[1])))).astype(np.float32)


def embedding_panel(
    vectors: Float[np.ndarray, "N E"],
    groupings: Mapping[str, np.ndarray],
    *,
    title: str = "Embeddings",
    caption: str = "",
    is_test: Bool[np.ndarray, " N"] | None = None,
    ids: np.ndarray | None = None,
) -> Embedding:
    """One model's embeddings on their principal components, coloured by each grouping in turn.

    Of more than `MOST_POINTS` rows, that many are taken at even steps.
    """
    rows = spread(len(vectors), min(len(vectors), MOST_POINTS))
    return Embedding(
        title,
        caption,
        "PC",
        principal_components(vectors[rows]),
        {name: np.asarray(groups, str)[rows] for name, groups in groupings.items()},
        np.ones(len(rows), bool) if is_test is None else is_test[rows],
        rows.astype(str) if ids is None else ids[rows],
    )


def by_tsne(panel: Embedding) -> Embedding | None:
    """The same samples laid out by t-SNE; None if too few of them differ."""
    if len(np.unique(panel.points.round(6), axis=0)) < _FEWEST_FOR_TSNE:
        return None
    perplexity = min(_PERPLEXITY, (len(panel.points) - 1) // 3)
    layout = TSNE(perplexity=perplexity, random_state=0)
    with threadpoolctl.threadpool_limits(1):  # so that the picture does not depend on the cores
        points = layout.fit_transform(panel.points)
    caption = (
        f"{panel.caption} Laid out by t-SNE with a perplexity of {perplexity}, so distances "
        "between clusters mean little."
    )
    title = f"{panel.title} by t-SNE"
    return copy.replace(panel, title=title, caption=caption, axis_name="t-SNE", points=points)
