"""Write the synthetic inputs that docs/check.md times: `python -m benchmarks.large_inputs DIR`."""

import sys
from pathlib import Path

import av
import cv2
import numpy as np

from jfer.datasets import synthetic

SECONDS, RATE, IMAGES = 300, 30, 100_000


def write_video(folder, generator):
    """Five minutes of 1080p H.264, in which a drawn face wanders."""
    face = synthetic.draw_person(generator, 640).portrait.clip(0, 255).astype(np.uint8)
    with av.open(folder / "long.mp4", "w") as video:
        stream = video.add_stream("libx264", RATE, {"preset": "ultrafast"}, width=1920, height=1080)
        for time in np.arange(SECONDS * RATE) / RATE:
            planes = np.full((1620, 1920), 128, np.uint8)
            x, y = round(640 + 500 * np.sin(time / 3)), round(220 + 150 * np.sin(time / 2))
            planes[y : y + 640, x : x + 640] = face
            video.mux(stream.encode(av.VideoFrame.from_ndarray(planes, "yuv420p")))
        video.mux(stream.encode())
    (folder / "video.csv").write_text("path,label,subject\nlong.mp4,neutral,drawn\n")


def write_images(folder, generator):
    for index in range(IMAGES):
        file = folder / ("train" if index % 10 else "test") / f"class{index % 7}" / f"{index}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(file), generator.integers(256, size=(48, 48), dtype=np.uint8))


if __name__ == "__main__":
    out = Path(sys.argv[1])
    out.mkdir(parents=True)
    write_video(out, np.random.default_rng(0))
    write_images(out / "images", np.random.default_rng(0))
