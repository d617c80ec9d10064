"""One pass over a recording, which follows every head and then joins the stretches by person."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jfer.config import FaceSettings
from jfer.errors import UnusableSampleError
from jfer.faces import alignment, detectors
from jfer.faces.alignment import Transform
from jfer.faces.following import SIDE
from jfer.faces.tracks.pyramid import Pyramid
from jfer.faces.tracks.searching import Search, is_same_place
from jfer.faces.tracks.stretches import HeadFollower, Stretch, placed_eyes
from jfer.faces.tracks.track import Track, Tracks
from jfer.faces.tracks.views import group_by_person
from jfer.media.black import is_black
from jfer.media.opening import Clip, EndedEarlyError, open_clip
from jfer.media.spans import frame_times
from jfer.types import Progress, no_progress

_MOST_FRAMES_A_SECOND = 32  # that are looked at
_SECONDS_A_STEP = 0.125  # from one registration to the next; frames between are interpolated
_LARGEST_CROP = 128  # pixels
_SHORTEST_VISIT = 0.5  # seconds; a face that is seen for less is taken for a false alarm
_MOST_STRETCHES = 10_000


class Sighting(NamedTuple):
    """A face in one frame.

    Attributes:
        stretch: the number of its unbroken stretch. Whose that is, is known only at the end.
        position: of the frame.
        frame: in grey.
        transform: aligns the face at `following.SIDE` pixels.
        has_jumped: whether it does not follow on from the frame before: there was a cut, or a
            drift was corrected.
    """

    stretch: int
    position: int
    frame: Pyramid
    transform: Transform
    has_jumped: bool = False


type _Shown = tuple[int, Pyramid]


class Tracker:
    """Go through `sightings` once, and then ask for `tracks`.

    Args:
        clip: the recording.
        face: settings that have been through `detectors.prepare`.
        fps: the frame rate, in place of the clip's own times.

    Attributes:
        seconds: each frame's time.
    """

    def __init__(self, clip: Clip, face: FaceSettings, fps: float | None = None) -> None:
        seconds = frame_times(clip, fps)
        if seconds is None:
            cause = "no frame rate; give one with --fps" if len(clip) > 1 else "a single frame"
            raise UnusableSampleError(f"it has {cause}")
        self._clip, self.seconds, self._notes = clip, seconds, list[str]()
        self._face, self._is_cropped = face, False
        self._scan = detectors.scanner(face)
        self._search = Search(self._scan)
        self._stretches: list[Stretch] = []
        self._followers: list[HeadFollower] = []
        self._realigned: set[int] = set()

    def _frames(self, progress: Progress) -> Iterator[_Shown]:
        slots = np.floor(self.seconds * _MOST_FRAMES_A_SECOND)
        positions = np.union1d(np.unique(slots, return_index=True)[1], [len(slots) - 1])
        for count, position in enumerate(map(int, positions)):
            if count % _MOST_FRAMES_A_SECOND == 0:
                progress("Frames", position, len(slots))
            try:
                yield position, Pyramid(self._clip.luma_frame(position))
            except EndedEarlyError as error:
                if not position:
                    raise
                self._notes.append(f"{error}, so only the frames before are used")
                self.seconds = self.seconds[: len(self._clip)]
                break
        progress("Frames", len(slots), len(slots))

    def _steps(self, frames: Iterator[_Shown]) -> Iterator[list[_Shown]]:
        """The frames in short runs. The first frame is a run of its own."""
        held, due = [], 0.0
        for position, frame in frames:
            held.append((position, frame))
            if self.seconds[position] >= due:
                yield held
                held, due = [], self.seconds[position] + _SECONDS_A_STEP
        if held:
            yield held

    def _keep(self, stretch: Stretch) -> None:
        if len(self._stretches) == _MOST_STRETCHES:
            raise UnusableSampleError(
                f"faces come and go over {_MOST_STRETCHES:,} times in it; cut it into parts"
            )
        self._stretches.append(stretch)

    def _whole_frames(self, frames: Iterator[_Shown]) -> Iterator[Sighting]:
        for is_dark, run in itertools.groupby(frames, lambda shown: is_black(shown[1].frame)):
            if is_dark:
                continue
            stretch = Stretch(len(self._stretches), None)
            self._keep(stretch)
            for position, frame in run:
                height, width = frame.frame.shape
                transform = alignment.transform_from_box(0, 0, width, height, SIDE)
                stretch.add(position, transform)
                yield Sighting(stretch.number, position, frame, transform)

    def _follow(self, follower: HeadFollower, step: Sequence[_Shown]) -> list[Sighting]:
        """The head in the frames of a step, as far as it can be followed."""
        number, before = follower.stretch.number, follower.transform
        start = self.seconds[follower.stretch.positions[-1]]
        found, cuts = [], follower.cuts([frame for _, frame in step])
        if len(step) > 1 and not any(cuts) and follower.follow(*step[-1]):
            speed = (follower.transform - before) / (self.seconds[step[-1][0]] - start)
            for position, frame in step:
                transform = before + speed * (self.seconds[position] - start)
                found.append(Sighting(number, position, frame, transform))
        else:  # quick movement passes frame by frame, and a cut does not
            for (position, frame), is_cut in zip(step, cuts, strict=True):
                if not follower.follow(position, frame, is_cut=is_cut):
                    break
                found.append(Sighting(number, position, frame, follower.transform, is_cut))
        if found and number in self._realigned:
            found[0] = found[0]._replace(has_jumped=True)
            self._realigned.remove(number)
        return found

    def _drop(self, follower: HeadFollower) -> None:
        self._followers.remove(follower)
        self._search.hurry()

    def _check(self, seconds: float) -> None:
        for follower in list(self._followers):
            before = follower.transform
            if not follower.check(seconds, self._scan):
                follower.give_up()
                self._drop(follower)
            elif follower.transform is not before:
                self._realigned.add(follower.stretch.number)
        for pair in itertools.combinations(list(self._followers), 2):
            are_followed = all(one in self._followers for one in pair)
            if are_followed and is_same_place(pair[0].transform, pair[1].transform):
                hidden = min(pair, key=HeadFollower.familiarity)
                hidden.give_up()
                self._drop(hidden)

    def _step(self, step: Sequence[_Shown]) -> Iterator[Sighting]:
        for follower in list(self._followers):
            found = self._follow(follower, step)
            yield from found
            if len(found) < len(step):
                self._drop(follower)
        position, frame = step[-1]
        seconds = float(self.seconds[position])
        self._check(seconds)
        for transform in self._search(frame, seconds, [one.transform for one in self._followers]):
            follower = HeadFollower(len(self._stretches), position, seconds, frame, transform)
            self._keep(follower.stretch)
            self._followers.append(follower)
            yield Sighting(follower.stretch.number, position, frame, transform)

    def sightings(self, progress: Progress = no_progress) -> Iterator[Sighting]:
        """Each face in up to 32 frames a second. Those of one stretch come in order.

        The last few of a stretch may turn out not to show the person. `tracks` leaves them out.
        """
        frames = self._frames(progress)
        first = next(frames)
        is_small = max(first[1].frame.shape) <= _LARGEST_CROP and not self._face.realign
        self._is_cropped = is_small or self._face.detector == "none"
        frames = itertools.chain([first], frames)
        if self._is_cropped:
            yield from self._whole_frames(frames)
        else:
            for step in self._steps(frames):
                yield from self._step(step)

    def span(self, stretch: int) -> range:
        """The positions of a stretch, once all sightings are through."""
        return self._stretches[stretch].span

    def _track(self, numbers: Sequence[int]) -> Track:
        stretches = [self._stretches[number] for number in numbers]
        positions = np.concatenate([np.asarray(one.span) for one in stretches])
        eyes = np.concatenate([placed_eyes(one) for one in stretches])
        return Track(positions, eyes, tuple(numbers))

    def tracks(self) -> Tracks:
        """The people, once all sightings are through."""
        appearances = [one.appearance for one in self._stretches if one.appearance]
        if self._is_cropped:
            groups = [list(range(len(self._stretches)))] if self._stretches else []
        else:
            groups = group_by_person(appearances, [one.span for one in self._stretches])
        frame_seconds = self.seconds[-1] / max(len(self.seconds) - 1, 1)
        least = min(_SHORTEST_VISIT, self.seconds[-1] / 2)
        people = [self._track(numbers) for numbers in groups]
        people = [one for one in people if len(one.positions) * frame_seconds >= least]
        people.sort(key=lambda one: (one.positions[0], one.eyes[0, 0, 0]))
        notes = (*self._clip.notes, *self._notes)
        return Tracks(self.seconds, tuple(people), self._is_cropped, notes)


def find_tracks(
    source: Path | np.ndarray | Clip,
    face: FaceSettings = FaceSettings(),
    fps: float | None = None,
    progress: Progress = no_progress,
) -> Tracks:
    """Follow every face through a recording, across gaps, turns and cuts.

    Args:
        source: a video, a folder of frames, or frames in an array.
        face: settings that have been through `detectors.prepare`.
        fps: the frame rate, in place of the recording's own times.
        progress: called with a stage's name, the frames done and the frames in all.

    Returns:
        A track for each person.

    Raises:
        UnusableSampleError: if the source cannot be read or has no frame rate.

    Example:
        >>> find_tracks(np.full((5, 160, 160), 90, np.uint8), fps=25).people
        ()
    """
    with open_clip(source) as clip:
        tracker = Tracker(clip, face, fps)
        for _ in tracker.sightings(progress):
            pass
        return tracker.tracks()
