import random
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from fuzz import failures, flipped, fuzz
from helpers import write_video
from PIL import Image

import jfer
from jfer.errors import UnusableSampleError
from jfer.media.opening import open_clip


def test_damaged_files_are_read_or_refused_and_nothing_else():
    outcomes = fuzz(150)
    assert failures(outcomes) == []
    assert {kind for kind, _ in outcomes.values()} == {"read", "refused"}


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")  # pytest resets the filter that jfer sets
@pytest.mark.parametrize("suffix", ["avi", "mp4", "mkv", "gif", "png", "webp", "tif"])
def test_damaged_media_is_read_or_refused_in_silence(suffix, rng, capfd):
    frames, file = rng.integers(256, size=(4, 16, 16, 3), dtype=np.uint8), Path(f"a.{suffix}")
    if suffix in ("avi", "mp4", "mkv"):
        write_video(file, frames, "mp4v")
    else:
        first, *others = map(Image.fromarray, frames)
        first.save(file, save_all=True, append_images=others, compression="tiff_lzw")
    sound, outcomes = file.read_bytes(), set()
    capfd.readouterr()
    for case in range(60):
        file.write_bytes(flipped(random.Random(case), sound))
        try:
            with open_clip(file) as clip:
                assert all(clip.frame(at).dtype == np.uint8 for at in range(len(clip)))
            outcomes.add("read")
        except UnusableSampleError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("corner", ["XFD1048576", "AH1000000"])
def test_a_value_in_a_sheets_far_corner_is_refused(corner):
    book = openpyxl.Workbook()
    book.active.append(["path", "label"])
    book.active[corner] = "stray"
    book.save("clips.xlsx")
    with pytest.raises(jfer.JferError, match="Cell limit|1,000,000 rows and 34 columns"):
        jfer.load_dataset("clips.xlsx")
