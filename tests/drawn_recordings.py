"""Short videos of drawn faces, with known expressions."""

from fractions import Fraction

import av
import numpy as np

from jfer.datasets import synthetic

EVENTS = ((1.2, 1.6, "surprise"), (3, 4.2, "positive"))
SECONDS = np.arange(150) / 25


def drawn(seed, seconds=SECONDS, events=EVENTS):
    generator = np.random.default_rng(seed)
    person = synthetic.draw_person(generator)
    return np.stack(list(synthetic.draw_recording(person, events, seconds, generator)))


def write_timed(path, frames, seconds=SECONDS, rotation=0):
    tick = Fraction(1, 1000)
    with av.open(str(path), "w") as container:
        height, width = frames[0].shape
        options = {"preset": "ultrafast", "crf": "14"}
        stream = container.add_stream(
            "libx264", 25, options, width=width, height=height, time_base=tick
        )
        if rotation:
            stream.set_display_rotation(rotation)
        for pixels, time in zip(frames, seconds):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "gray")
            frame.pts, frame.time_base = round(1000 * time), tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path
