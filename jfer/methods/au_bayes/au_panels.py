"""The tables with which au-bayes says why: units found, their frequencies, each region's vote."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float, Int

from jfer.heads.bayes import FUSIONS, unit_frequencies
from jfer.methods.au_bayes.regions import Region
from jfer.reports.panels import Table
from jfer.tasks.task import Task
from jfer.tasks.units.detection_scores import UNIT_METRIC, unit_scores


@dataclasses.dataclass(frozen=True, eq=False)
class UnitReport:
    """What au-bayes made of the test samples of all folds."""

    regions: Mapping[str, Region]
    task: Task
    related: Bool[np.ndarray, "C units"]
    weights: Float[np.ndarray, "R C"]
    labels: Int[np.ndarray, " N"]
    cells: np.ndarray  # of the column `aus`
    found: Bool[np.ndarray, "N units"]
    posteriors: Float[np.ndarray, "N R C"]
    by_fusion: Int[np.ndarray, "N fusions"]
    by_intensity: Int[np.ndarray, "N intensities"]
    ceiling: Int[np.ndarray, "N fusions"]  # from the labelled units

    def panels(self) -> list[Table]:
        coded = self.cells != ""
        labelled = np.hstack([region.present(self.cells) for region in self.regions.values()])
        tables = [self._frequencies("found", self.found, self.labels)]
        if coded.any():
            tables.insert(0, self._detection(labelled[coded], self.found[coded]))
            tables.append(self._frequencies("labelled", labelled[coded], self.labels[coded]))
        tables += [self._posteriors(), self._fusion(coded)]
        return tables + ([self._intensities()] if self.by_intensity.shape[1] > 1 else [])

    def _unit_columns(self) -> dict[str, list[str]]:
        pairs = [(name, unit) for name, region in self.regions.items() for unit in region.units]
        return {"Region": [name for name, _ in pairs], "Unit": [unit for _, unit in pairs]}

    def _detection(self, labelled: np.ndarray, found: np.ndarray) -> Table:
        scores, title = unit_scores(labelled, found), UNIT_METRIC.title
        mean = f" The mean {title} is {np.nanmean(scores):.3f}." if labelled.any() else ""
        counts = {"Labelled": labelled.sum(0), "Found": found.sum(0)}
        return Table(
            "Action units",
            f"On the {len(found)} test samples that have unit labels.{mean}",
            {**self._unit_columns(), **counts, title: scores},
        )

    def _frequencies(self, kind: str, units: np.ndarray, labels: np.ndarray) -> Table:
        shares = unit_frequencies(units, labels, len(self.task.names))
        columns = {
            name: [
                f"{share:.0%}{' *' if is_related else ''}" if index in labels else "–"
                for share, is_related in zip(
                    shares[index], self.related[index].tolist(), strict=True
                )
            ]
            for index, name in enumerate(self.task.names)
        }
        return Table(
            f"Frequency of the units {kind}",
            f"The share of each expression's test samples in which a unit is {kind}. "
            "A star marks the units that the config relates to the expression.",
            self._unit_columns() | columns,
        )

    def _posteriors(self) -> Table:
        tested, count = np.unique(self.labels), len(self.regions)
        means = np.stack([self.posteriors[self.labels == c].mean(0) for c in tested], axis=1)
        return Table(
            "Each region's posterior",
            "The mean probability that a region gives each expression, by true expression, and "
            "the region's learned weight for the true one, averaged over folds.",
            {
                "Region": np.repeat(list(self.regions), len(tested)),
                "True": [self.task.names[label] for label in tested] * count,
                **{name: means[..., index].ravel() for index, name in enumerate(self.task.names)},
                "Weight": self.weights[:, tested].ravel(),
            },
        )

    def _scores(
        self, heading: str, rows: Mapping[str, tuple[np.ndarray, np.ndarray]]
    ) -> dict[str, Sequence[str] | np.ndarray]:
        """The task's scores, and one per class, for named pairs of labels and predictions."""
        return {heading: list(rows), **self.task.score_table(list(rows.values()), by_name=True)}

    def _fusion(self, coded: np.ndarray) -> Table:
        alone = zip(self.regions, self.posteriors.argmax(-1).T, strict=True)
        rows = {f"{name} alone": (self.labels, predicted) for name, predicted in alone}
        for name, predicted in zip(FUSIONS, self.by_fusion.T, strict=True):
            rows[name] = self.labels, predicted
        if coded.any():
            for name, predicted in zip(FUSIONS, self.ceiling[coded].T, strict=True):
                rows[f"{name}, true units"] = self.labels[coded], predicted
        return Table(
            "Equal against learned weights",
            "Each value of bayes.fusion, with the share of each expression that is found; joint is "
            "one naive Bayes on all units. The rows with true units are a ceiling and no result: "
            "they read the test samples' own unit labels.",
            self._scores("Decision", rows),
        )

    def _intensities(self) -> Table:
        count = self.by_intensity.shape[1]
        rows = {f"{i + 1}/{count}": (self.labels, row) for i, row in enumerate(self.by_intensity.T)}
        rows["all"] = np.repeat(self.labels, count), self.by_intensity.ravel()
        return Table(
            "Along the sequence",
            "Tested at even steps of time from onset to apex, with the share of each expression "
            "that is found. Training, and all other scores, use the apex.",
            self._scores("Way to the apex", rows),
        )
