import cv2
import numpy as np
import pytest
from helpers import write_image, write_video

from jfer.config import FaceSettings
from jfer.data import alignment, haar, synthetic
from jfer.data.dataset import KeyFrames
from jfer.data.faces import read_faces
from jfer.errors import UnusableSampleError

WHOLE = FaceSettings(detector="none", size=16)
HAAR = FaceSettings(detector="haar", size=64)


def counting(count):
    """Frames whose grey value is 100 plus their position."""
    return [np.full((32, 48), 100 + position, np.uint8) for position in range(count)]


def positions(source, **keys):
    faces = read_faces(source, KeyFrames(**keys), tuple, WHOLE)
    return (faces.pixels[:, 0, 0] - 100).tolist(), faces.notes


def test_key_frames_default_to_first_middle_and_last(tmp_path):
    video = write_video(tmp_path / "面 é.avi", counting(11))
    assert positions(video) == ([0, 5, 10], ())
    assert positions(video, onset=2, apex=3, offset=11) == ([2, 3, 10], ())


def test_black_opening_frames_are_skipped(tmp_path):
    frames = counting(11)
    frames[:4] = [np.full((32, 48), 16, np.uint8)] * 4
    assert positions(write_video(tmp_path / "late.avi", frames))[0] == [4, 7, 10]


def test_a_folder_goes_by_the_numbers_in_its_file_names(tmp_path):
    for number, frame in zip([8, 9, 10, 12, 100], counting(5)):
        write_image(tmp_path / "表情" / f"take2_img{number}.PNG", frame)
    for stray in (".DS_Store", "._take2_img8.png", "Thumbs.db"):
        (tmp_path / "表情" / stray).write_bytes(b"stray")
    assert positions(tmp_path / "表情")[0] == [0, 2, 4]
    assert positions(tmp_path / "表情", onset=9, apex=11, offset=100)[0] == [1, 3, 4]


@pytest.mark.parametrize("apex", [2, 0, 50])
def test_an_impossible_apex_gives_the_middle_frame_and_a_note(apex):
    found, (note,) = positions(np.stack(counting(9)), onset=2, apex=apex)
    assert found == [2, 5, 8]
    assert f"frame {apex}" in note


def test_unusable_sources_say_why(tmp_path, rng):
    (tmp_path / "text.mp4").write_text("not a video")
    (tmp_path / "text.jpg").write_text("not an image")
    (tmp_path / "empty").mkdir()
    wall = rng.integers(90, 110, (3, 120, 160), np.uint8)
    for source, keys, reason in [
        (tmp_path / "text.mp4", {}, "cannot be read as a video"),
        (tmp_path / "text.jpg", {}, "cannot be read as an image"),
        (tmp_path / "empty", {}, "holds no images"),
        (0 * wall, {}, "every frame is black"),
        (wall, {}, "no face was found"),
        (wall, {"onset": 7}, "the onset is frame 7, but its frames run from 0 to 2"),
        (wall, {"onset": 1, "offset": 1}, "the onset is not before the offset"),
    ]:
        with pytest.raises(UnusableSampleError, match=reason):
            read_faces(source, KeyFrames(**keys), tuple, HAAR)


@pytest.mark.parametrize(("degrees", "scale"), [(0, 1), (8, 1), (-8, 3), (0, 0.6)])
def test_eyes_are_found_and_brought_to_their_places(rng, degrees, scale):
    person = synthetic.draw_person(rng)
    move = cv2.getRotationMatrix2D((80, 80), degrees, scale)
    move[:, 2] += 260, 180
    frame = cv2.warpAffine(person.portrait, move, (640, 480), borderValue=120).astype(np.uint8)
    drawn = (np.array([[-1, 1], [1, 1]]) * person.eye + 1) * 79.5
    eyes = cv2.transform(drawn[None], move)[0]

    transform = alignment.transform_from_eyes(haar.find_eyes(frame), 100)
    aligned = cv2.transform(eyes[None], cv2.invertAffineTransform(transform))[0]
    np.testing.assert_allclose(aligned, 100 * alignment.EYES - 0.5, atol=4)


def test_one_transform_serves_the_whole_clip(clips):
    first = clips["frames"][0, 0]
    faces = read_faces(np.stack([first, np.roll(first, 6, 1)]), KeyFrames(), tuple, HAAR).pixels
    (across, down), _ = cv2.phaseCorrelate(faces[0].astype(float), faces[2].astype(float))
    assert 3 < across < 5 and abs(down) < 0.5  # aligning each frame would have undone the shift


def test_cutting_a_large_face_averages_it(rng):
    frame = rng.integers(256, size=(256, 256), dtype=np.uint8)
    face = alignment.cut_face(frame, alignment.transform_from_box(64, 0, 128, 128, 32), 32)
    np.testing.assert_allclose(face, frame[:128, 64:192].reshape(32, 4, 32, 4).mean((1, 3)), atol=1)
