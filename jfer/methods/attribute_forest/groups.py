"""Groups of people by gender and age: reading them, estimating them, and sampling over them.

A *cell* is one gender in one age band. What is known of a face is the set of cells that it may be
in, so a blank and an age that spans two bands need no case of their own. A *group* joins the cells
that a fit does not tell apart.
"""

import itertools
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from pydantic import Field, PositiveInt, field_validator

from jfer.config import Settings
from jfer.heads.forest import Forest
from jfer.heads.forest_conditional import restrict_shares
from jfer.storage import digest
from jfer.types import Array

ATTRIBUTES = ("gender", "age", "both")
GENDERS = ("female", "male")

_SPELLINGS = frozendict(female=0, f=0, woman=0, male=1, m=1, man=1)

type Possible = Bool[np.ndarray, "N cells"]
type Members = Bool[np.ndarray, "groups cells"]


class Estimator(NamedTuple):
    """What estimates a face's group, with the cells that make up each group."""

    forest: Forest  # gives p(group | face)
    members: Bool[Array, "groups cells"]
    checked: Float[Array, "3 3"]  # `tally` on the attribute data's held-back photos


def unread_genders(columns: Mapping[str, np.ndarray]) -> list[str]:
    """The values of the `gender` column that are no known spelling of female or male."""
    written = set(columns["gender"].tolist()) if "gender" in columns else set()
    return sorted(cell for cell in written if cell and cell.casefold() not in _SPELLINGS)


def _genders(text: str) -> Bool[np.ndarray, " genders"]:
    """The `GENDERS` that a value of the column may stand for. Both, if it is no known spelling."""
    if text.casefold() not in _SPELLINGS:
        return np.ones(len(GENDERS), bool)
    return np.arange(len(GENDERS)) == _SPELLINGS[text.casefold()]


def only_group(possible: Possible, members: Members) -> Int[np.ndarray, " N"]:
    """Each face's group, or −1 if it may be in several."""
    candidates = possible @ members.T
    return np.where(candidates.sum(1) == 1, candidates.argmax(1), -1)


def likeliest_group(
    shares: Float[np.ndarray, "N groups"], possible: Possible, members: Members
) -> Int[np.ndarray, " N"]:
    """Each face's group with the largest share, among those that it may be in."""
    return np.argmax(restrict_shares(shares, possible @ members.T), axis=1)


class AttributeSettings(Settings):
    """Which attributes make the groups, and where they are learned from."""

    condition: Literal["none", "gender", "age", "both"] = "both"
    """Which attributes make the groups."""
    age_bands: tuple[PositiveInt, ...] = Field((20, 40, 70), min_length=1, max_length=15)
    """The ages at which a new band starts."""
    data: str = ""
    """A second dataset from which to learn the attributes. It needs no labels, and may share no
    sample with the first."""
    features: Literal["fused", "face"] = "fused"
    """What the attribute forest sees: the reduced feature, or the whole face's map before
    fusion."""
    use_known: bool = True
    """If false, the attributes of test faces are estimated even where they are given."""

    @field_validator("age_bands")
    @classmethod
    def _rising(cls, edges: tuple[int, ...]) -> tuple[int, ...]:
        if list(edges) != sorted(set(edges)):
            raise ValueError("the ages at which bands start must rise")
        return edges

    def names(self, attribute: str) -> list[str]:
        """The values of `gender`, of `age`, or of `both`, in the order of their `members`."""
        spans = itertools.pairwise((0, *self.age_bands))
        bands = [*(f"{low}-{high - 1}" for low, high in spans), f"{self.age_bands[-1]}+"]
        both = [f"{gender} {band}" for gender in GENDERS for band in bands]
        return {"gender": list(GENDERS), "age": bands, "both": both}[attribute]

    def members(self, attribute: str) -> Members:
        """The cells that have each value of `gender`, of `age`, or of `both`."""
        cells = np.arange(len(self.names("both")))
        gender, age = np.divmod(cells, len(self.age_bands) + 1)
        group = {"gender": gender, "age": age, "both": cells}[attribute]
        return np.arange(group.max() + 1)[:, None] == group

    def _bands(self, age: str) -> Bool[np.ndarray, " bands"]:
        """The bands that an age such as `25`, `20-39` or `70+` may be in. All, if it is blank."""
        low, _, high = (age or "0+").replace("+", "-inf").partition("-")
        ends = sorted([float(low), float(high or low)])
        first, last = np.searchsorted(self.age_bands, ends, side="right")
        bands = np.arange(len(self.age_bands) + 1)
        return (first <= bands) & (bands <= last)

    def possible(self, columns: Mapping[str, np.ndarray], count: int) -> Possible:
        """The cells that agree with the `gender` and `age` of each of `count` rows."""
        possible = np.ones((count, len(self.names("both"))), bool)
        for name, read in (("gender", _genders), ("age", self._bands)):
            if name in columns and count:
                written, row_of = np.unique(columns[name], return_inverse=True)
                values = np.array([read(text) for text in written.tolist()])
                possible &= (values @ self.members(name))[row_of]
        return possible

    def grouping(self, possible: Possible, least: int) -> Members | None:
        """The finest grouping that `condition` allows and the faces support, if there is one.

        At least `least` faces must have a known group, and not all the same one.
        """
        choices = {"none": (), "both": ("both", "gender", "age")}
        for members in map(self.members, choices.get(self.condition, (self.condition,))):
            known = only_group(possible, members)
            if np.sum(known >= 0) >= least and len(set(known.tolist()) - {-1}) > 1:
                return members
        return None

    def estimates(
        self, shares: Float[np.ndarray, "N groups"], members: Members
    ) -> dict[str, Int[np.ndarray, " N"]]:
        """Each attribute's likeliest value, or −1 if the groups do not tell its values apart."""
        estimates = {}
        for attribute in ATTRIBUTES:
            values = members @ self.members(attribute).T
            likeliest = np.argmax(shares @ values, axis=1)
            estimates[attribute] = np.where((values.sum(1) == 1).all(), likeliest, -1)
        return estimates

    def tally(
        self, estimates: Mapping[str, np.ndarray], possible: Possible
    ) -> Float[np.ndarray, "3 3"]:
        """Per attribute: the faces that can be judged, those right, and the commonest value's."""
        rows = []
        for attribute in ATTRIBUTES:
            truth, estimated = only_group(possible, self.members(attribute)), estimates[attribute]
            judged = (truth >= 0) & (estimated >= 0)
            commonest = np.bincount(truth[judged]).max(initial=0)
            rows.append([judged.sum(), np.sum(judged & (truth == estimated)), commonest])
        return np.array(rows, np.float32)


def _turns(kinds: Int[np.ndarray, " N"], order: Int[np.ndarray, " N"]) -> Int[np.ndarray, " N"]:
    """How many rows of the same kind come before each, when rows are taken in that order."""
    places = np.argsort(kinds[order], kind="stable")
    by_kind = order[places]
    turns = np.empty(len(kinds), int)
    turns[by_kind] = np.arange(len(kinds)) - np.searchsorted(kinds[by_kind], kinds[by_kind])
    return turns


def balanced_sample(
    ids: np.ndarray,
    group_of: Int[np.ndarray, " N"],
    labels: Int[np.ndarray, " N"],
    count: int,
    seed: int,
) -> Bool[np.ndarray, " N"]:
    """`count` rows, for which groups take turns, as do the classes in each, until they run out."""
    shuffled = np.argsort([digest([seed, name]) for name in ids.tolist()])

    def in_order_of(turns: np.ndarray) -> np.ndarray:
        return shuffled[np.argsort(turns[shuffled], kind="stable")]

    group_and_class = group_of * (labels.max() + 1) + labels
    classes_in_turn = in_order_of(_turns(group_and_class, shuffled))
    groups_in_turn = in_order_of(_turns(group_of, classes_in_turn))
    return np.isin(np.arange(len(ids)), groups_in_turn[:count])
