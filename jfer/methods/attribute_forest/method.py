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
from jfer.datasets.digests import sample_digests
from jfer.datasets.identity import FrameIndex
from jfer.datasets.loading import load_dataset
from jfer.errors import JferError
from jfer.extraction.pipeline import Extraction, extract_features
from jfer.extraction.still_faces import Still, StillDescriptor
from jfer.features.crops import paint_crops
from jfer.heads.forest_conditional import marginalise, probabilities_by_group
from jfer.heads.rbf import RbfSvm, rbf_bytes, rbf_svm_scores
from jfer.methods.attribute_forest import panels as report
from jfer.methods.attribute_forest.fitting import fit_folds
from jfer.methods.attribute_forest.geometry import with_geometry
from jfer.methods.attribute_forest.groups import Members, unread_genders
from jfer.methods.attribute_forest.recipe import Recipe, State
from jfer.methods.classifier import training_curves, training_details
from jfer.methods.contract import Fold, Samples, Workspace, known_columns
from jfer.parallel.mapping import map_samples
from jfer.parallel.threads import workers_for
from jfer.reports.panels import Panel
from jfer.storage import digest
from jfer.types import Array, Columns, Details, Progress, no_progress

_MAP_SIDE = 50
_NO_ATTRIBUTES = (
    "No sample has a gender or an age, so the method is one forest for everyone. "
    "attributes.data names a dataset to learn them from."
)


def _refuse_shared_faces(shared: int) -> None:
    if shared:
        raise JferError(
            f"attributes.data shares {shared} samples with the data, so it could show test faces "
            "to the fit. Drop the key: the data's own attributes are always used."
        )


class Opinion(NamedTuple):
    """All that a state makes of one face."""

    plain: Float[Array, " C"]  # the scores with no regard to groups
    by_group: Float[Array, "groups C"]
    shares: Float[Array, " groups"]
    weights: Float[Array, " crops"]


class AttributeForest(Recipe):
    def extractor(self) -> Still:
        kind = self.features.kind
        if kind == "hog" or kind == "sift" or kind == "gabor":
            return StillDescriptor(kind=kind)
        return self.network().extractor()

    def _entered(self, dataset: Dataset) -> Dataset:
        return with_geometry(dataset) if self.features.kind == "geometry" else dataset

    def _attribute_data(self) -> Dataset:
        photos = self._entered(load_dataset(self.attributes.data))
        if self.attributes.possible(photos.columns, len(photos)).all():
            raise JferError(
                f"attributes.data needs a 'gender' column (female or male) or an 'age' column, "
                f"and {photos.name} has neither."
            )
        return photos

    def prepare(self, dataset: Dataset) -> Dataset:
        dataset = self._entered(dataset)
        if unread := unread_genders(dataset.columns):
            dataset = dataset.noting(
                f"Genders other than female and male, such as '{unread[0]}', count as unknown."
            )
        if not self.conditions or (dataset.labels == "").all():
            return dataset
        if not self.attributes.data:
            is_blank = self.attributes.possible(dataset.columns, len(dataset)).all()
            return dataset.noting(_NO_ATTRIBUTES) if is_blank else dataset

        photos = self._attribute_data()
        forms = [one.has_pixels or one.inputs.shape[1:] for one in (dataset, photos)]
        if forms[0] != forms[1]:
            raise JferError(
                f"{dataset.name} and attributes.data must both hold pictures, or both hold "
                "features of one length."
            )
        theirs = list(sample_digests(photos).values())
        _refuse_shared_faces(len(set(theirs) & set(sample_digests(dataset).values())))
        content = [theirs, self.attributes.possible(photos.columns, len(photos)).tolist()]
        # As a column it is part of the run's identity, so no run resumes on other photos.
        return dataset.with_columns(**{"attributes.data": [digest(content)[:8]] * len(dataset)})

    def _photos(self, progress: Progress = no_progress) -> Extraction | None:
        if not (self.conditions and self.attributes.data):
            return None
        photos = self._attribute_data()
        return extract_features(
            self,
            photos,
            sample_digests(photos),
            lambda _, *done: progress("Attribute photos", *done),
        )

    def fit(self, samples: Samples, folds: Sequence[Fold], workspace: Workspace) -> Iterator[State]:
        if self.classifier.kind == "svm":  # to refuse before any long work
            workers_for(rbf_bytes(min(len(samples.ids), self.balance.faces), self.fusion.size))
        photos = self._photos(workspace.progress)
        if photos:  # only now that they are decoded do copies in other files show
            theirs = FrameIndex.of(photos.dataset.identities, photos.dataset.groups).hashes
            ours = FrameIndex.of(samples.identities, samples.groups)
            _refuse_shared_faces(int(ours.showing(theirs).sum()))
        return fit_folds(self, samples, photos, folds, workspace)

    def opinion(self, features: Array, state: State) -> Opinion:
        embedding = self.embed(features, state.network)
        if isinstance(state.head, RbfSvm):
            plain = rbf_svm_scores(state.head, embedding.fused)
        else:
            by_group, plain = probabilities_by_group(state.head, embedding.fused, self.forest.depth)
        if state.attributes is None:
            return Opinion(plain, plain[None], jnp.ones(1), embedding.weights)
        shares = self.shares(getattr(embedding, self.attributes.features), state.attributes.forest)
        return Opinion(plain, by_group, shares, embedding.weights)

    def predict(self, features: Array, state: State) -> Float[jax.Array, " C"]:
        opinion = self.opinion(features, state)
        return jnp.asarray(marginalise(opinion.by_group, opinion.shares, True))

    def _opinions(self, state: State, features: np.ndarray) -> tuple[Opinion, Members]:
        everyone = np.ones((1, len(self.attributes.names("both"))), bool)
        members = np.asarray(state.attributes.members) if state.attributes else everyone
        return map_samples(self.opinion, features, shared=(state,)), members

    def _scores(self, opinions: Opinion, members: Members, known: Columns) -> np.ndarray:
        known = known if self.attributes.use_known else {}
        possible = self.attributes.possible(known, len(opinions.shares)) @ members.T
        return np.asarray(marginalise(opinions.by_group, opinions.shares, possible))

    def score(self, state: State, features: np.ndarray, known: Columns) -> Float[np.ndarray, "N C"]:
        return self._scores(*self._opinions(state, features), known)

    def annotate(self, state: State, features: np.ndarray) -> Columns:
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

    def evidence(self, state: State, features: Array) -> Mapping[str, Array]:
        if state.network is None or self.features.kind != "attention":
            return {}
        weights = self._opinions(state, np.asarray(features)[None])[0].weights[0]
        return {"Attention, against its mean": paint_crops(weights - weights.mean(), _MAP_SIDE)}

    def details(self, state: State, test_features: np.ndarray) -> Details:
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
                    predicted=self._scores(opinions, members, known).argmax(1),
                    plain=np.argmax(opinions.plain, axis=1),
                    weights=np.asarray(opinions.weights),
                    estimates=self.attributes.estimates(np.asarray(opinions.shares), members),
                )
            )
        pooled = jax.tree.map(lambda *parts: np.concatenate(parts), *tested)
        photos = self._photos()
        return [
            *(training_curves(details) if "losses" in details[0] else ()),
            *report.crops(self.network(), samples, pooled),
            *report.attributes(self.attributes, samples, pooled, details),
            *report.groups(self.attributes, samples, pooled),
            *report.left_out(photos.dataset if photos else None),
        ]
