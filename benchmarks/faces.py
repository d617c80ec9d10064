"""How well faces are found, aligned and timed: `python -m benchmarks.faces --help`."""

import collections
import csv
import tempfile
from pathlib import Path

import click
import cv2
import numpy as np

import jfer
from jfer.config import FaceSettings
from jfer.faces import alignment, cropping, detectors
from jfer.faces.reading import read_faces
from jfer.media import images
from jfer.media.annotations import KeyFrames
from jfer.media.opening import open_clip

FRAMES, MOVEMENT, DRIFT, NOISE = 40, 0.5, 2.0, 2.0  # pixels, pixels, grey levels

_yunet = click.option("--yunet-file", default="", help="Measure YuNet, and not the cascades.")


def pupils(table):
    """Each photo and its pupils, from a table of path, left_x, left_y, right_x and right_y."""
    for path, *numbers in list(csv.reader(table.read_text().splitlines()))[1:]:
        yield images.read_image(table.parent / path), np.array(numbers, float).reshape(2, 2)


def report(name, values, unit):
    median, high = np.percentile(values, [50, 90])
    print(f"{name}: median {median:.3f}, 90th percentile {high:.3f} {unit} (n={len(values)})")


@click.group()
def main():
    """Measure on photos of your own."""


@main.command()
@click.argument("data")
@_yunet
def detection(data, yunet_file):
    """The share of DATA's photos in which a face is found."""
    detect = detectors.detector(detectors.prepare(FaceSettings(yunet_file=yunet_file)))
    found = [bool(detect(images.read_image(file))) for file in jfer.load_dataset(data).inputs]
    print(f"{sum(found)} of {len(found)} ({np.mean(found):.1%})")


@main.command()
@click.argument("data")
@click.option("--side", type=int, help="First resize each picture to a square of this side.")
def crops(data, side):
    """What the rule for crops makes of the first frame of up to 300 of DATA's samples."""
    dataset, counts = jfer.load_dataset(data), collections.Counter()
    for row in np.unique(np.linspace(0, len(dataset) - 1, 300, dtype=int)):
        with open_clip(dataset.source(row)) as clip:
            frame = clip.frame(0)
        if side:
            frame = cv2.resize(frame, (side, side), interpolation=cv2.INTER_AREA)
        faces = cropping.faces_to_align(frame, FaceSettings())
        counts["crops" if faces is None else "aligned" if faces else "no face"] += 1
    print(", ".join(f"{name}: {counts[name]}" for name in ("crops", "aligned", "no face")))


@main.command()
@click.argument("table", type=Path)
@_yunet
def eyes(table, yunet_file):
    """How far the pupils in TABLE are from the eye centres of the aligned face."""
    detect = detectors.detector(detectors.prepare(FaceSettings(yunet_file=yunet_file)))
    errors = [
        100
        * np.linalg.norm(detect(photo)[0] - given, axis=1).mean()
        / np.hypot(*np.diff(given.T)[:, 0])
        for photo, given in pupils(table)
    ]
    report("Eye centres", errors, "% of the eye distance")


def warped_clip(photo, mouth, reach, peak, generator):
    """The mouth's corner moves up and back, while the head drifts and turns."""
    y, x = np.indices(photo.shape, np.float32)
    moving = np.exp(-((np.hypot(x - mouth[0], y - mouth[1]) / reach) ** 4))
    drift, turn = DRIFT * np.exp(2j * np.pi * generator.random()), generator.normal(0, 0.005)
    for frame, time in enumerate(np.linspace(0, 1, FRAMES)):
        strength = np.sin(np.pi * np.interp(frame, [0, peak, FRAMES - 1], [0, 0.5, 1])) ** 2
        from_x = x - time * (drift.real - turn * (y - y.mean()))
        from_y = y - time * (drift.imag + turn * (x - x.mean())) + MOVEMENT * strength * moving
        maps = np.stack([from_x, from_y], axis=-1).astype(np.float32)
        pixels = cv2.remap(
            photo.astype(np.float32), maps, None, cv2.INTER_CUBIC, None, cv2.BORDER_REFLECT
        )
        yield np.rint(np.clip(pixels + generator.normal(0, NOISE, photo.shape), 0, 255))


def recover(folder, mouth, reach):
    """The spotted apex, and the mouth's (x, y) movement less the head's, in photo pixels."""
    face, seen = FaceSettings(apex="spot"), []
    faces = read_faces(folder, KeyFrames(), lambda span: seen.append(span) or span[:2], face).pixels
    flow = np.asarray(jfer.tvl1_flow(*faces)).reshape(-1, 2)
    found = detectors.detector(face)(images.read_image(folder / "0.png"))[0]
    transform = alignment.transform_from_eyes(found, face.size)
    grid = np.c_[np.indices(faces[0].shape)[::-1].reshape(2, -1).T, np.ones(len(flow))]
    distance = np.linalg.norm(grid @ transform.T - mouth, axis=1)
    head = (distance > 2 * reach) & (abs(grid[:, :2] / face.size - 0.5).max(1) < 0.35)
    flow = flow - grid @ np.linalg.lstsq(grid[head], flow[head])[0]
    return seen[0].apex, transform[:, :2] @ flow[distance < reach / 2].mean(0)


@main.command()
@click.argument("table", type=Path)
def recovery(table):
    """Warp TABLE's photos into clips of PNG files, and recover the movement and its apex."""
    generator, frames, middle, pixels = np.random.default_rng(0), [], [], []
    for photo, (left, right) in pupils(table):
        across = right - left
        mouth = (left + right) / 2 + 0.35 * across + 1.08 * across[::-1] * [-1, 1]
        reach, peak = 0.35 * np.hypot(*across), generator.integers(8, FRAMES - 8)
        with tempfile.TemporaryDirectory() as folder:
            for number, frame in enumerate(warped_clip(photo, mouth, reach, peak, generator)):
                cv2.imwrite(f"{folder}/{number}.png", frame.astype(np.uint8))
            apex, movement = recover(Path(folder), mouth, reach)
        frames.append(abs(apex - peak))
        middle.append(abs(FRAMES // 2 - peak))
        pixels.append(np.hypot(*(movement - [0, -MOVEMENT])))
    report("Spotted apex, error", frames, "frames")
    report("Middle frame, error", middle, "frames")
    report("Movement, error", pixels, "px")


if __name__ == "__main__":
    main()
