"""The photos of `attributes.data`, from which gender and age are learned."""

import dataclasses
import weakref
from collections.abc import Hashable, Mapping

from jfer.datasets.dataset import Dataset
from jfer.datasets.digests import sample_digests
from jfer.datasets.identity import FrameIndex
from jfer.datasets.loading import load_dataset
from jfer.errors import JferError
from jfer.extraction.pipeline import Extraction, extract_features
from jfer.methods.attribute_forest.geometry import with_geometry
from jfer.methods.attribute_forest.recipe import Recipe
from jfer.methods.contract import Samples
from jfer.types import Progress, no_progress


@dataclasses.dataclass(eq=False)
class AttributePhotos:
    """The photos, read and hashed, with the features that were last extracted from them."""

    dataset: Dataset
    digests: Mapping[str, str]
    _last: dict[Hashable, Extraction] = dataclasses.field(default_factory=dict)

    def extracted(self, recipe: Recipe, progress: Progress = no_progress) -> Extraction:
        """The usable photos and their features."""

        def show(stage: str, done: int, total: int) -> None:
            progress("Attribute photos", done, total)

        key = recipe.extractor(), recipe.face
        if key not in self._last:
            self._last = {key: extract_features(recipe, self.dataset, self.digests, show)}
        return self._last[key]


# A command loads its data once, so photos that live as long as that data are read once by all of
# its steps and sweep cells, and anew by the next command.
_OF_DATA: weakref.WeakKeyDictionary[Dataset, dict[Hashable, AttributePhotos]]
_OF_DATA = weakref.WeakKeyDictionary()
_PREPARED: weakref.WeakValueDictionary[Hashable, AttributePhotos] = weakref.WeakValueDictionary()


def _key(recipe: Recipe) -> Hashable:
    return recipe.attributes.data, recipe.features.kind == "geometry"


def _read(recipe: Recipe) -> AttributePhotos:
    photos = load_dataset(recipe.attributes.data)
    if recipe.features.kind == "geometry":
        photos = with_geometry(photos)
    if recipe.attributes.possible(photos.columns, len(photos)).all():
        raise JferError(
            f"attributes.data needs a 'gender' column (female or male) or an 'age' column, "
            f"and {photos.name} has neither."
        )
    return AttributePhotos(photos, sample_digests(photos))


def _refuse_shared(count: int) -> None:
    if count:
        raise JferError(
            f"attributes.data shares {count} samples with the data, so it could show test faces "
            "to the fit. Drop the key: the data's own attributes are always used."
        )


def _check_against(photos: AttributePhotos, dataset: Dataset) -> None:
    def form(one: Dataset) -> object:
        return "pictures" if one.has_pixels else one.inputs.shape[1:]

    if form(dataset) != form(photos.dataset):
        raise JferError(
            f"{dataset.name} and attributes.data must both hold pictures, or both hold "
            "features of one length."
        )
    _refuse_shared(len(set(photos.digests.values()) & set(sample_digests(dataset).values())))


def prepare_photos(recipe: Recipe, loaded: Dataset, prepared: Dataset) -> AttributePhotos:
    """Read the photos for the `loaded` data, and refuse them if they do not suit it."""
    known, key = _OF_DATA.setdefault(loaded, {}), _key(recipe)
    if key not in known:
        photos = _read(recipe)
        _check_against(photos, prepared)
        known[key] = photos
    _PREPARED[key] = known[key]
    return known[key]


def photo_features(recipe: Recipe, progress: Progress = no_progress) -> Extraction | None:
    """The features of the photos that were last prepared, or None if the recipe uses none."""
    if not (recipe.conditions and recipe.attributes.data):
        return None
    photos = _PREPARED.get(_key(recipe)) or _read(recipe)
    return photos.extracted(recipe, progress)


def refuse_copies(photos: Dataset, samples: Samples) -> None:
    """Refuse photos that are among the samples in other files. Only decoding shows those."""
    theirs = FrameIndex.of(photos.identities, photos.groups).hashes
    ours = FrameIndex.of(samples.identities, samples.groups)
    _refuse_shared(int(ours.showing(theirs).sum()))
