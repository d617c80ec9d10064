"""Action units from Gabor features, and expressions from action units by naive Bayes.

Xie, Lu, Jiang, Sun and Wang, 2016, doi:10.15918/j.tbit1001-0645.2016.02.011.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int
from natsort import natsorted
from pydantic import Field, model_validator

from jfer.config import Pairs, Settings
from jfer.datasets.dataset import Dataset
from jfer.errors import JferError
from jfer.extraction.region_gabor import GaborSettings, RegionGabor
from jfer.heads.bayes import (
    FUSIONS,
    Fusion,
    RegionalBayes,
    fit_naive_bayes,
    fuse,
    region_posteriors,
    region_weights,
    unit_frequencies,
)
from jfer.heads.rbf import rbf_bytes
from jfer.heads.scaling import pad_rows
from jfer.heads.templates import (
    Templates,
    TemplateSettings,
    find_units,
    fit_templates,
    sample_templates,
)
from jfer.heads.tuning import Grid
from jfer.media.files import folded
from jfer.methods.au_bayes import au_panels
from jfer.methods.au_bayes.regions import Region, Unit
from jfer.methods.contract import Fold, Method, Samples, Workspace
from jfer.parallel.mapping import map_samples
from jfer.parallel.threads import map_heads, workers_for
from jfer.reports.panels import Panel
from jfer.tasks.units.detection_scores import UNIT_METRIC
from jfer.types import Array, Columns, Details

_REGIONS = (
    ("eyes", Region(box=(0.125, 0.125, 0.75, 0.4375), units=("1+2", "4", "6", "9"))),
    (
        "mouth",
        Region(
            box=(0.25, 0.5625, 0.5, 0.4375), units=("12", "15", "17", "23+24", "25", "26", "27")
        ),
    ),
)
_EXPRESSIONS = (
    ("anger", ("4", "17", "23+24")),
    ("disgust", ("4", "9", "17")),
    ("happiness", ("6", "12", "25")),
    ("sadness", ("4", "15", "17")),
    ("surprise", ("1+2", "25", "26", "27")),
)


class BayesSettings(Settings):
    """How units become an expression. `only` names the one region that counts for a class."""

    smoothing: float = Field(1, ge=1e-3, le=1e3)
    """Added to every count; 1 is Laplace's rule."""
    fusion: Fusion = "learned"
    """How the regions are weighted. `joint` is one naive Bayes on the units of all regions."""
    only: Pairs[str] = (("happiness", "mouth"),)
    """A table from expressions to the one region that has all their learned weight."""


class AuBayesState(NamedTuple):
    """What one fold's fit gives."""

    templates: tuple[Templates, ...]  # one per region
    bayes: RegionalBayes
    inner_score: Float[Array, ""] | None = None  # none in models of jfer 0.2.1


class AuBayes(Method):
    """The method `au-bayes`. docs/au-bayes.md has its keys."""

    gabor: GaborSettings = GaborSettings()
    regions: Pairs[Region] = _REGIONS
    """A table of regions by any names. Each has a `box` (left, top, width and height, as shares of
    the face) and its `units`. `"1+2"` is present when both are."""
    expressions: Pairs[Grid[Unit]] = _EXPRESSIONS
    """A table from each class to its related units. Other classes are left out."""
    templates: TemplateSettings = TemplateSettings()
    bayes: BayesSettings = BayesSettings()

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        regions, expressions, units = dict(self.regions), dict(self.expressions), self._units
        if not regions or len(expressions) < 2:
            raise ValueError("there must be at least one region and two expressions")
        for unit in units:
            if units.count(unit) > 1:
                raise ValueError(f"regions list the unit {unit} twice")
        for name, related in self.expressions:
            for unit in related:
                if unit not in units:
                    raise ValueError(f"expressions.{name} has the unit {unit}, but no region has")
        for name, region in self.bayes.only:
            if name not in expressions or region not in regions:
                raise ValueError(
                    f"bayes.only.{name}={region} must name one of the expressions and one of the "
                    "regions; bayes.only={} names none"
                )
        for name, size in zip(regions, self.extractor().sizes, strict=True):
            if not size:
                raise ValueError(f"regions.{name}.box holds no whole cell. Lower gabor.cell")
        return self

    @property
    def _units(self) -> list[str]:
        return [unit for _, region in self.regions for unit in region.units]

    def _check_features(self, dataset: Dataset) -> None:
        size = self.gabor.intensities * sum(self.extractor().sizes)
        if dataset.stage == "features" and dataset.inputs.shape[1] != size:
            raise JferError(
                f"{dataset.name} has {dataset.inputs.shape[1]} features, and this config's regions "
                f"have {size}. Make them with `jfer extract` and the same config."
            )

    def prepare(self, dataset: Dataset) -> Dataset:
        if not any(dataset.columns.get("aus", ())):
            raise JferError(
                f"au-bayes learns from action units, and {dataset.name} has none in an 'aus' "
                "column. CK+ (with its FACS folder), CASME II and SAMM have them, and a manifest "
                "can list them."
            )
        known, labels = {folded(name) for name, _ in self.expressions}, dataset.labels.tolist()
        if len({folded(label) for label in labels} & known) < 2:
            raise JferError(
                f"au-bayes needs two of its expressions ({', '.join(dict(self.expressions))}), and "
                f"{dataset.name} has {', '.join(natsorted(set(labels)))}. Match them up with "
                "data.rename, or give the related units as expressions.NAME."
            )
        self._check_features(dataset)
        others = {
            row: f"its class, {label}, is not among the config's expressions"
            for row, label in enumerate(labels)
            if label and folded(label) not in known
        }
        dataset = dataset.without(others)
        blank = np.sum(dataset.columns["aus"] == "")
        if blank:
            return dataset.noting(
                f"{blank} samples have no action units, so they are no templates."
            )
        return dataset

    def check_size(self, dataset: Dataset) -> None:
        workers_for(rbf_bytes(len(dataset), sum(self.extractor().sizes)))

    def extractor(self) -> RegionGabor:
        boxes = tuple(region.box for _, region in self.regions)
        return RegionGabor(**self.gabor.model_dump(), boxes=boxes, side=self.face.size)

    def fit(
        self, samples: Samples, folds: Sequence[Fold], workspace: Workspace
    ) -> Iterator[AuBayesState]:
        cells, settings = samples.columns["aus"], self.templates
        peaks = [levels[:, -1] for levels in self.extractor().split(samples.features)]
        present = [region.present(cells) for _, region in self.regions]

        def fit_fold(fold: Fold) -> AuBayesState:
            rows = samples.rows(fold.learn)
            labelled, train = cells[rows] != "", fold.train[rows]
            if not (labelled & train).any():
                raise JferError(
                    f"No training sample of fold '{fold.name}' has action units. "
                    "Fill in the 'aus' column for more subjects."
                )
            parts = samples.inner_parts(rows, settings.inner_folds, fold.seed)
            heads, found = [], []
            for features, units in zip(peaks, present, strict=True):
                usable = labelled & train
                if settings.per_unit:
                    usable = sample_templates(units[rows], usable, settings.per_unit, fold.seed)
                head, held_out = fit_templates(
                    np.asarray(features[rows]), units[rows], labelled, usable, parts, settings
                )
                heads.append(head)
                found.append(held_out[train])
            labels = samples.labels[rows[train]]
            bayes = self._fit_bayes(found, labels, samples.classes)
            inner_score = self._inner_score(samples, found, labels, parts[train])
            return AuBayesState(tuple(heads), bayes, inner_score)

        workers = workers_for(rbf_bytes(*samples.features.shape))
        return map_heads(fit_fold, folds, workers=workers)

    def _inner_score(
        self,
        samples: Samples,
        found: Sequence[Bool[np.ndarray, "n _"]],
        labels: Int[np.ndarray, " n"],
        parts: Int[np.ndarray, " n"],
    ) -> Float[np.ndarray, ""] | None:
        """The score when naive Bayes of the other parts decides on each part's `found` units."""
        numbers, part_of = np.unique(parts, return_inverse=True)
        if len(numbers) < 2:
            return None
        heads = [
            self._fit_bayes([units[others] for units in found], labels[others], samples.classes)
            for others in (parts != number for number in numbers)
        ]
        head_of_row = jax.tree.map(lambda *leaves: np.stack(leaves)[part_of], *heads)
        # Padded to all the samples, so that every fold shares the compiled code.
        padded = jax.tree.map(lambda rows: pad_rows(rows, len(samples.ids)), (head_of_row, found))
        scores = np.asarray(_score_each_row(*padded, self.bayes.fusion))[: len(labels)]
        return samples.task.selection_score(labels, samples.task.decode(scores))

    def _related(self, classes: Sequence[str]) -> list[Bool[np.ndarray, "C _"]]:
        """For each region, which of its units the config relates to each class."""
        of_class = {folded(name): units for name, units in self.expressions}
        return [
            np.array([np.isin(region.units, of_class[folded(name)]) for name in classes])
            for _, region in self.regions
        ]

    def _fit_bayes(
        self,
        units: Sequence[Bool[np.ndarray, "N _U"]],
        labels: Int[np.ndarray, " N"],
        classes: Sequence[str],
    ) -> RegionalBayes:
        count, only = len(classes), {folded(name): region for name, region in self.bayes.only}
        counted = [[only.get(folded(c), name) == name for c in classes] for name, _ in self.regions]
        frequencies = [unit_frequencies(one, labels, count) for one in units]
        return RegionalBayes(
            tuple(fit_naive_bayes(one, labels, count, self.bayes.smoothing) for one in units),
            region_weights(frequencies, self._related(classes), np.array(counted)),
        )

    def _explain(
        self, features: Array, state: AuBayesState
    ) -> tuple[Bool[jax.Array, "intensities units"], Float[jax.Array, "intensities R C"]]:
        """The units found, and each region's posterior."""
        found = [
            jax.vmap(find_units, (None, 0))(head, levels)
            for head, levels in zip(state.templates, self.extractor().split(features), strict=True)
        ]
        return jnp.concatenate(found, axis=1), region_posteriors(state.bayes, found)

    def predict(self, features: Array, state: AuBayesState) -> Float[jax.Array, " C"]:
        return fuse(state.bayes, self._explain(features, state)[1][-1], self.bayes.fusion)

    def annotate(self, state: AuBayesState, features: np.ndarray) -> Columns:
        found, _ = map_samples(self._explain, features, shared=(state,))
        units = np.array(self._units)
        return {"aus_found": np.array([" ".join(natsorted(units[row])) for row in found[:, -1]])}

    def details(self, state: AuBayesState, test_features: np.ndarray) -> Details:
        found, posteriors = map_samples(self._explain, test_features, shared=(state,))
        chosen: dict[str, Array] = {}
        for (name, _), head in zip(self.regions, state.templates, strict=True):
            chosen[f"{name} k"] = head.k
            chosen[f"{name} threshold"] = head.threshold
            chosen[f"{name} inner_{UNIT_METRIC.key}"] = head.inner_score
        chosen["features"] = np.asarray(sum(self.extractor().sizes))
        if state.inner_score is not None:
            chosen["inner_uf1"] = state.inner_score
        return chosen | {
            "found": found[:, -1],
            "posteriors": posteriors[:, -1],
            "weights": state.bayes.weights,
            "decisions": _decisions(state.bayes, posteriors),
        }

    def _ceiling(self, samples: Samples, fold: Fold) -> Int[np.ndarray, "n fusions"]:
        """The decisions for a fold's test rows, from their labelled units."""
        cells = samples.columns["aus"]
        units = [region.present(cells) for _, region in self.regions]
        rows = fold.train & (cells != "")
        head = self._fit_bayes([one[rows] for one in units], samples.labels[rows], samples.classes)
        return _decisions(head, jax.jit(region_posteriors)(head, units))[fold.test]

    def panels(
        self, samples: Samples, folds: Sequence[Fold], details: Sequence[Details]
    ) -> Sequence[Panel]:
        def pooled(key: str) -> np.ndarray:
            return np.concatenate([fold[key] for fold in details])

        rows = np.concatenate([np.flatnonzero(fold.test) for fold in folds])
        decisions = pooled("decisions")
        return au_panels.UnitReport(
            regions=dict(self.regions),
            task=samples.task,
            related=np.hstack(self._related(samples.classes)),
            weights=np.mean([fold["weights"] for fold in details], axis=0),
            labels=samples.labels[rows],
            cells=samples.columns["aus"][rows],
            found=pooled("found"),
            posteriors=pooled("posteriors"),
            by_fusion=decisions[:, -1],
            by_intensity=decisions[..., FUSIONS.index(self.bayes.fusion)],
            ceiling=np.concatenate([self._ceiling(samples, fold) for fold in folds]),
        ).panels()


@functools.partial(jax.jit, static_argnums=2)
def _score_each_row(
    heads: RegionalBayes, found: Sequence[Bool[Array, "N _"]], fusion: Fusion
) -> Float[jax.Array, "N C"]:
    """The scores of rows that each have a head of their own."""

    def score(head: RegionalBayes, units: Sequence[Array]) -> jax.Array:
        return fuse(head, region_posteriors(head, units), fusion)

    return jax.vmap(score)(heads, found)


def _decide(
    posteriors: Float[Array, "*N R C"], head: RegionalBayes
) -> Int[jax.Array, "*N fusions"]:
    """The class that each of the `FUSIONS` decides on."""
    return jnp.stack([fuse(head, posteriors, way).argmax(-1) for way in FUSIONS], axis=-1)


def _decisions(head: RegionalBayes, posteriors: Array) -> Int[np.ndarray, "*N fusions"]:
    return map_samples(_decide, posteriors, shared=(head,))
