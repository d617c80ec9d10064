"""Drawn faces with small, known movements, for the demo, the tests and the benchmarks.

Coordinates are in half frames from the centre, so −1 and 1 are the edges, and y points down.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
from jaxtyping import Float, UInt8

from jfer.storage import write_atomically

CLASSES = ("negative", "positive", "surprise")
NOTE = "The data is synthetic: these scores show that the pipeline works, and nothing more."
NOISE_NOTE = "The data is synthetic: random numbers, in five classes. Chance is 0.2."


@dataclasses.dataclass(frozen=True, eq=False)
class Appearance:
    portrait: Float[np.ndarray, "side side"]
    eye: tuple[float, float]  # of the eye on the right; the other is its mirror image
    brow: float
    mouth: tuple[float, float]  # its right corner


def _grid(side: int) -> tuple[np.ndarray, np.ndarray]:
    axis = np.linspace(-1, 1, side, dtype=np.float32)
    return axis[None], axis[:, None]


def draw_person(generator: np.random.Generator, side: int = 160) -> Appearance:
    """A shaded face whose proportions, tone and skin texture are its own."""
    x, y = _grid(side)
    vary = generator.uniform
    eye_x, eye_y = vary(0.21, 0.25), vary(-0.17, -0.12)
    brow, mouth_x, mouth_y = eye_y - vary(0.12, 0.15), vary(0.16, 0.21), vary(0.34, 0.4)
    width, skin, hair = vary(0.5, 0.58), vary(135, 205), vary(25, 80)

    def oval(cx: float, cy: object, rx: float, ry: float, edge: float = 0.25) -> np.ndarray:
        """One inside and zero outside, mirrored left and right."""
        radius = np.hypot((np.abs(x) - cx) / rx, (y - cy) / ry)
        return np.clip((1 - radius) / edge + 0.5, 0, 1)

    layers = [
        (oval(0, -0.12, width + 0.08, 0.76, 0.05), hair),
        (oval(0, 0.9, 0.3, 0.5, 0.1), skin * 0.7),
        (oval(0, 0.03, width, 0.7, 0.05), skin * (1 - 0.5 * x**2 - 0.15 * y**2)),
        (0.6 * oval(eye_x, eye_y - 0.01, 0.16, 0.1, 1.0), skin * 0.55),
        (
            oval(eye_x + 0.01, brow + 1.5 * (np.abs(x) - eye_x) ** 2, 0.14, vary(0.02, 0.032), 0.7),
            hair,
        ),
        (oval(eye_x, eye_y - 0.008, 0.1, 0.046), skin * 0.3),
        (oval(eye_x, eye_y, 0.085, 0.034), skin * 0.95),
        (oval(eye_x, eye_y - 0.003, 0.04, 0.04), vary(20, 55)),
        (0.5 * oval(0, 0.02, 0.045, 0.17, 1.2), skin * 1.15),
        (0.6 * oval(0, 0.19, 0.12, 0.04, 1.2), skin * 0.6),
        (0.8 * oval(0.055, 0.185, 0.03, 0.018, 0.8), skin * 0.3),
        (oval(0, mouth_y, mouth_x, vary(0.045, 0.065), 0.5), skin * 0.65),
        (oval(0, mouth_y, mouth_x, 0.013, 0.8), skin * 0.25),
    ]
    portrait = np.full((side, side), vary(90, 230), np.float32)
    for cover, tone in layers:
        portrait += cover * (tone - portrait)
    texture = cv2.GaussianBlur(generator.normal(size=(side, side)), (0, 0), side / 160)
    return Appearance(
        portrait * (1 + 0.035 * texture / texture.std()), (eye_x, eye_y), brow, (mouth_x, mouth_y)
    )


def _expression(person: Appearance, label: str, generator: np.random.Generator) -> np.ndarray:
    """The (x, y) movement at the apex, of about unit size, a little stronger on one side."""
    x, y = _grid(len(person.portrait))
    (eye_x, _), brow, (mouth_x, mouth_y) = person.eye, person.brow, person.mouth
    muscles = {  # centre, reach, outward and downward pull
        "negative": [(0.6 * eye_x, brow, 0.14, -0.6, 0.8), (mouth_x, mouth_y, 0.1, 0.0, 0.5)],
        "positive": [(mouth_x, mouth_y, 0.14, 0.7, -0.8), (eye_x, 0.1, 0.14, 0.1, -0.4)],
        "surprise": [(eye_x, brow - 0.03, 0.17, 0.0, -1.0), (0.0, mouth_y + 0.12, 0.15, 0.0, 0.5)],
    }[label]
    movement = np.zeros((2, *person.portrait.shape))
    for cx, cy, reach, outward, downward in muscles:
        for side in (-1, 1):
            weight = np.exp(-((x - side * cx) ** 2 + (y - cy) ** 2) / reach**2)
            movement += (
                generator.uniform(0.6, 1.1)
                * weight
                * np.reshape([side * outward, downward], (2, 1, 1))
            )
    return movement


def draw_clip(
    person: Appearance, label: str, generator: np.random.Generator, frames: int = 7
) -> UInt8[np.ndarray, "T side side"]:
    """An expression of one or two pixels that peaks in the middle, with head drift and noise."""
    side = len(person.portrait)
    y, x = np.indices((side, side), np.float32)
    peak = generator.uniform(1, 2) * side / 160 * _expression(person, label, generator)
    place, drift = generator.normal(0, [[0.015 * side], [0.006 * side]], (2, 2))
    tilt, turn = generator.normal(0, [0.03, 0.006])
    clip = []
    for time in np.linspace(0, 1, frames):
        angle, shift = tilt + time * turn, place + time * drift
        strength = np.sin(np.pi * time) ** 2
        from_x = x - shift[0] + angle * (y - side / 2) - strength * peak[0]
        from_y = y - shift[1] - angle * (x - side / 2) - strength * peak[1]
        maps = np.stack([from_x, from_y], axis=-1).astype(np.float32)
        frame = cv2.remap(
            person.portrait.astype(np.float32),
            maps,
            None,
            cv2.INTER_CUBIC,
            None,
            cv2.BORDER_REPLICATE,
        )
        clip.append(frame + generator.normal(0, 2, frame.shape))
    return np.rint(np.clip(clip, 0, 255)).astype(np.uint8)


def draw_recording(
    person: Appearance,
    events: Sequence[tuple[float, float, str]],
    seconds: Float[np.ndarray, " T"],
    generator: np.random.Generator,
) -> Iterator[UInt8[np.ndarray, "side side"]]:
    """A frame for each time, of a head that sways and blinks under changing light.

    Each event is a start and an end in seconds, and one of `CLASSES`.
    """
    side = len(person.portrait)
    y, x = np.indices((side, side), np.float32) - side / 2
    (eye_x, eye_y), (across, down) = person.eye, _grid(side)
    lids = np.exp(-(((abs(across) - eye_x) / 0.09) ** 2) - ((down - eye_y) / 0.04) ** 2)
    moves = [
        (start, end, side / 100 * _expression(person, one, generator)) for start, end, one in events
    ]
    blink = side / 70 * np.stack([0 * lids, lids])
    moves += [(start, start + 0.3, blink) for start in np.arange(0.9, seconds[-1], 3.1)]
    rates, phases = generator.uniform(0.5, 1.5, 4), generator.uniform(0, 2 * np.pi, 4)
    noise = generator.normal(0, 2, (2 * side, side)).astype(np.float32)
    portrait = person.portrait.astype(np.float32)
    for time in seconds:
        right, lower, angle, light = np.sin(rates * time + phases).tolist()
        source = np.stack(
            [
                x + 0.03 * angle * y + side * (0.5 + right / 50),
                y - 0.03 * angle * x + side * (0.5 + lower / 50),
            ]
        )
        for start, end, movement in moves:
            if start < time < end:
                source -= np.sin(np.pi * (time - start) / (end - start)) * movement
        frame = cv2.remap(
            portrait, source[0], source[1], cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
        )
        yield cv2.convertScaleAbs(
            frame * (0.9 + 0.1 * light) + noise[generator.integers(side) :][:side]
        )


def draw_dataset(
    *, subjects: int = 8, repeats: int = 3, frames: int = 7, side: int = 160, seed: int = 0
) -> dict[str, np.ndarray]:
    """Arrays `frames`, `label`, `subject` and `id`: `repeats` clips per subject and class."""
    generator = np.random.default_rng(seed)
    rows = []
    for number in range(1, subjects + 1):
        person, subject = draw_person(generator, side), f"s{number:02d}"
        for label, repeat in ((label, n) for label in CLASSES for n in range(1, repeats + 1)):
            clip = draw_clip(person, label, generator, frames)
            rows.append((clip, label, subject, f"{subject}/{label}{repeat}"))
    names = ("frames", "label", "subject", "id")
    return dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def draw_noise(seed: int = 0) -> dict[str, np.ndarray]:
    """Features that say nothing of their labels, at the size of LBP-TOP on CASME II."""
    generator, rows = np.random.default_rng(seed), np.arange(246)
    return {
        "features": generator.random((len(rows), 19_116), np.float32),
        # Drawn one by one: with fixed class sizes, what a test subject has more of, training has
        # less of, and scores fall below chance.
        "label": generator.integers(5, size=len(rows)),
        "subject": rows % 26,
    }


def write_dataset(folder: Path, arrays: dict[str, np.ndarray]) -> Path:
    """Store what `draw_dataset` drew as folders of PNG frames; return their manifest."""
    lines = ["path,label,subject"]
    for clip, label, subject, name in zip(*arrays.values(), strict=True):
        for number, frame in enumerate(clip):
            write_atomically(
                folder / name / f"{number}.png", cv2.imencode(".png", frame)[1].tobytes()
            )
        lines.append(f"{name},{label},{subject}")
    write_atomically(folder / "manifest.csv", "\n".join([*lines, ""]))
    return folder / "manifest.csv"
