"""Black frames, which cameras leave at the start and face aligners wherever they lose the face.

Those at the start are skipped. A later one gives way to the nearest lit frame other than the onset.
Both get a note. A clip that is mostly black from its first lit frame on is left out.
"""

import numpy as np

from jfer.errors import UnusableSampleError
from jfer.media.opening import Clip, Frame

_BRIGHTEST_BLACK = 24  # video black is 0 or 16, plus compression noise
_BLACKS = bytes(range(_BRIGHTEST_BLACK + 1))
_LEAST_LIT = 0.01  # the share of a frame's pixels
_FIRST_LOOK_BACK = 8  # frames
_PROBES_PER_SIDE = 32


def is_black(frame: Frame) -> bool:
    step = max(4, min(frame.shape[:2]) // _PROBES_PER_SIDE)
    probes = frame[::step, ::step]
    # As a rule the middle row settles it, and as bytes it is counted in a tenth of the time.
    if len(probes[len(probes) // 2].tobytes().translate(None, _BLACKS)) > _LEAST_LIT * probes.size:
        return False
    return bool(np.count_nonzero(probes > _BRIGHTEST_BLACK) <= _LEAST_LIT * probes.size)


class LitFrames:
    """Call it with a position, for that frame or, if it is black, the nearest lit one.

    Args:
        clip: the frames.
        start: the annotated onset's position.
        onset: the position of the first lit frame from `start` on.
        offset: the position of the last frame that may stand in for another.
    """

    def __init__(self, clip: Clip, start: int, onset: int, offset: int) -> None:
        self._clip, self.onset, self.offset = clip, onset, offset
        self._skipped = onset - start
        self._replaced: set[int] = set()
        self._last_lit = onset
        self._runs: list[range] = []  # of black frames
        self._stand_ins: dict[tuple[int, bool], Frame] = {}  # for the latest run

    @property
    def notes(self) -> list[str]:
        notes = []
        if self._skipped:
            notes.append(f"it opens with black frames, and these {self._skipped} are skipped")
        if self._replaced:
            first, more = self._clip.numbers[min(self._replaced)], len(self._replaced) - 1
            which = f"frame {first} and {more} more are" if more else f"frame {first} is"
            notes.append(f"{which} black, so the nearest lit frame is used")
        return notes

    def _read(self, position: int, colour: bool) -> Frame:
        return self._clip.colour_frame(position) if colour else self._clip.frame(position)

    def _lit_before(self, position: int) -> int:
        """Blocks that double are read forward, since each step back restarts a video."""
        known = self._last_lit if self._last_lit < position else self.onset
        stop, length = position, _FIRST_LOOK_BACK
        while stop > known + 1:
            block = range(max(known + 1, stop - length), stop)
            if lit := [at for at in block if not is_black(self._clip.frame(at))]:
                return lit[-1]
            stop, length = block.start, 2 * length
        return known

    def _black_run(self, position: int) -> range:
        for run in reversed(self._runs):
            if position in run:
                return run
        start, later = self._lit_before(position) + 1, range(position + 1, self.offset + 1)
        lit = (at for at in later if not is_black(self._clip.frame(at)))
        self._runs.append(range(start, next(lit, self.offset + 1)))
        is_mostly_black = 2 * sum(map(len, self._runs)) > self.offset - self.onset + 1
        only_onset_is_lit = start == self.onset + 1 and self._runs[-1].stop > self.offset
        if is_mostly_black or only_onset_is_lit:
            raise UnusableSampleError("its frames from the onset on are mostly black")
        return self._runs[-1]

    def _stand_in(self, position: int, colour: bool) -> Frame:
        run = self._black_run(position)
        before, after = run.start - 1, run.stop
        # The onset cannot stand in: a clip would then be compared with itself.
        is_later = before == self.onset or after - position <= position - before
        nearest = after if is_later and after <= self.offset else before
        if (nearest, colour) not in self._stand_ins:
            kept = {key: one for key, one in self._stand_ins.items() if key[0] in (before, after)}
            self._stand_ins = kept | {(nearest, colour): self._read(nearest, colour)}
        self._replaced.add(position)
        return self._stand_ins[nearest, colour]

    def __call__(self, position: int, colour: bool = False) -> Frame:
        if self._runs and position in self._runs[-1]:
            return self._stand_in(position, colour)
        frame = self._read(position, colour)
        if not self.onset < position <= self.offset:
            return frame
        if is_black(frame):
            return self._stand_in(position, colour)
        self._last_lit = position
        return frame
