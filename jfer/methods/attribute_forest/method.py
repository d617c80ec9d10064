"""Seven crops fused by attention, and a forest for each gender and age band.

Liao and Xu, facial expression recognition by gender and age factor analysis.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jfer.datasets.dataset import Dataset
from jfer.extraction.still_faces import Still, StillDescriptor
from jfer.features.crops import paint_crops
from jfer.heads.forest_conditional import marginalise, probabilities_by_group
from jfer.heads.rbf import RbfSvm, rbf_bytes, rbf_svm_scores
from jfer.methods.attribute_forest import forest_panels as report
from jfer.methods.attribute_forest.fitting import fit_folds
from jfer.methods.attribute_forest.geometry import with_geometry
from jfer.methods.attribute_forest.groups import Members, unread_genders
from jfer.methods.attribute_forest.photos import photo_features, prepare_photos, refuse_copies
from jfer.methods.attribute_forest.recipe import AttributeForestState, Recipe
from jfer.methods.contract import Fold, Outputs, Samples, Workspace, known_columns
from jfer.methods.learning_curves import training_curves, training_details
from jfer.parallel.mapping import map_samples
from jfer.parallel.threads import workers_for
from jfer.reports.panels import Panel
from jfer.storage import digest
from jfer.types import Array, Columns, Details

_MAP_SIDE = 50
_NO_ATTRIBUTES = (
    "No sample has a gender or an age, so the method is one forest for everyone. "
    "attributes.data names a dataset to learn them from."
)


class Opinion(NamedTuple):
    """All that a state makes of one face."""

    plain: Float[Array, " C"]  # the scores with no regard to groups
    by_group: Float[Array, "groups C"]
    shares: Float[Array, " groups"]
    weights: Float[Array, " crops"]


class AttributeForest(Recipe):
    """The method `attribute-forest`. docs/attribute-forest.md has its keys."""

    def extractor(self) -> Still:
        kind = self.features.kind
        if kind == "hog" or kind == "sift" or kind == "gabor":
            return StillDescriptor(kind=kind)
        return self.network().extractor()

    def prepare(self, dataset: Dataset) -> Dataset:
        prepared = with_geometry(dataset) if self.features.kind == "geometry" else dataset
        unread = unread_genders(prepared.columns)
        if unread:
            prepared = prepared.noting(
                f"Genders other than female and male, such as '{unread[0]}', count as unknown."
            )
        if not self.conditions or (prepared.labels == "").all():
            return prepared
        if not self.attributes.data:
            is_blank = self.attributes.possible(prepared.columns, len(prepared)).all()
            return prepared.noting(_NO_ATTRIBUTES) if is_blank else prepared

        photos = prepare_photos(self, dataset, prepared)
        attributes = self.attributes.possible(photos.dataset.columns, len(photos.dataset))
        content = digest([list(photos.digests.values()), attributes.tolist()])[:8]
        # As a column it is part of the run's identity, so no run resumes on other photos.
        return prepared.with_columns(**{"attributes.data": [content] * len(prepared)})

    def fit(
        self, samples: Samples, folds: Sequence[Fold], workspace: Workspace
    ) -> Iterator[AttributeForestState]:
        if self.classifier.kind == "svm":  # to refuse before any long work
            workers_for(rbf_bytes(min(len(samples.ids), self.balance.faces), self.fusion.size))
        photos = photo_features(self, workspace.progress)
        if photos:
            refuse_copies(photos.dataset, samples)
        return fit_folds(self, samples, photos, folds, workspace)

    def opinion(self, features: Array, state: AttributeForestState) -> tuple[Opinion, Array]:
        """One face's scores in each group and how likely it is to be in each; and its embedding."""
        embedding = self.embed(features, state.network)
        if isinstance(state.head, RbfSvm):
            plain = rbf_svm_scores(state.head, embedding.fused)
        else:
            by_group, plain = probabilities_by_group(state.head, embedding.fused, self.forest.depth)
        if state.attributes is None:
            return Opinion(plain, plain[None], jnp.ones(1), embedding.weights), embedding.fused
        shares = self.shares(getattr(embedding, self.attributes.features), state.attributes.forest)
        return Opinion(plain, by_group, shares, embedding.weights), embedding.fused

    def predict(self, features: Array, state: AttributeForestState) -> Float[jax.Array, " C"]:
        opinion, _ = self.opinion(features, state)
        return jnp.asarray(marginalise(opinion.by_group, opinion.shares, True))

    def _opinions(
        self, state: AttributeForestState, features: np.ndarray
    ) -> tuple[Opinion, Members]:
        """Many faces' opinions, and the groups that they speak of."""
        opinions, _ = map_samples(self.opinion, features, shared=(state,))
        return opinions, self._members(state)

    def _members(self, state: AttributeForestState) -> Members:
        everyone = np.ones((1, len(self.attributes.names("both"))), bool)
        return np.asarray(state.attributes.members) if state.attributes else everyone

    def _scores(self, opinions: Opinion, members: Members, known: Columns) -> np.ndarray:
        """The groups' scores, mixed over those groups that agree with what is known of a face."""
        known = known if self.attributes.use_known else {}
        possible = self.attributes.possible(known, len(opinions.shares)) @ members.T
        return np.asarray(marginalise(opinions.by_group, opinions.shares, possible))

    def score(
        self, state: AttributeForestState, features: np.ndarray, known: Columns
    ) -> Float[np.ndarray, "N C"]:
        return self._scores(*self._opinions(state, features), known)

    def outputs(self, state: AttributeForestState, features: np.ndarray, known: Columns) -> Outputs:
        """The embedding is what the forests see: the crops' fused features."""
        opinions, embeddings = map_samples(self.opinion, features, shared=(state,))
        return Outputs(self._scores(opinions, self._members(state), known), embeddings)

    def annotate(self, state: AttributeForestState, features: np.ndarray) -> Columns:
        if not self.conditions:
            return {}
        estimates = dict.fromkeys(("gender", "age"), np.full(len(features), -1))
        if state.attributes:
            opinions, members = self._opinions(state, features)
            estimates = self.attributes.estimates(np.asarray(opinions.shares), members)
        return {
            f"estimated_{name}": np.array([*self.attributes.names(name), ""])[estimates[name]]
            for name in ("gender", "age")
        }

    def evidence(self, state: AttributeForestState, features: Array) -> Mapping[str, Array]:
        if state.network is None or self.features.kind != "attention":
            return {}
        weights = self._opinions(state, np.asarray(features)[None])[0].weights[0]
        return {"Attention, against its mean": paint_crops(weights - weights.mean(), _MAP_SIDE)}

    def details(self, state: AttributeForestState, test_features: np.ndarray) -> Details:
        opinions, members = self._opinions(state, test_features)
        details = {"features": state.features, "faces used": state.faces, "members": members}
        if isinstance(state.head, RbfSvm):
            details |= {"C": state.head.c, "gamma": state.head.gamma}
            if state.network is None:  # or the inner splits are of faces that it was trained on
                details["inner_uf1"] = state.head.inner_score
        else:
            details["group forests"] = np.asarray(np.any(state.head.seen, axis=1).sum())
        if state.attributes:
            details["checked"] = state.attributes.checked
        if state.network:
            details |= training_details(state.network)
        return details | opinions._asdict()

    def panels(
        self, samples: Samples, folds: Sequence[Fold], details: Sequence[Details]
    ) -> Sequence[Panel]:
        tested = []
        for fold, kept in zip(folds, details, strict=True):
            opinions = Opinion(*(kept[name] for name in Opinion._fields))
            members = np.asarray(kept["members"])
            known = known_columns(samples.columns, fold.test)
            tested.append(
                report.Tested(
                    rows=np.flatnonzero(fold.test),
                    predicted=samples.task.decode(self._scores(opinions, members, known)),
                    plain=samples.task.decode(np.asarray(opinions.plain)),
                    weights=np.asarray(opinions.weights),
                    estimates=self.attributes.estimates(np.asarray(opinions.shares), members),
                )
            )
        pooled = jax.tree.map(lambda *parts: np.concatenate(parts), *tested)
        photos = photo_features(self)
        return [
            *(training_curves(details, samples.task) if "losses" in details[0] else ()),
            *report.crop_gallery(self.network(), samples, pooled),
            *report.attribute_table(self.attributes, samples, pooled, details),
            *report.group_table(self.attributes, samples, pooled),
            *report.left_out_table(photos.dataset if photos else None),
        ]
