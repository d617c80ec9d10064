import os
import threading
from pathlib import Path

import cv2
import huggingface_hub
import numpy as np
import pytest
from helpers import write_image, write_video
from hypothesis import given
from hypothesis import strategies as st

from jfer.config import FaceSettings
from jfer.datasets import synthetic
from jfer.deployment.timeline.excerpts import read_window
from jfer.errors import JferError, UnusableSampleError
from jfer.faces import alignment, detectors, haar, motion
from jfer.faces.reading import read_faces
from jfer.media import spans
from jfer.media.annotations import Hints, KeyFrames
from jfer.media.opening import ArrayClip

WHOLE = FaceSettings(detector="none", size=16)
AUTO = FaceSettings(size=64)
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


@pytest.mark.parametrize(
    ("black", "expected"),
    [([5], [0, 6, 10]), ([5, 6, 7], [0, 4, 10]), ([3, 4, 5], [0, 6, 10]), ([9, 10], [0, 5, 8])],
)
def test_a_black_frame_gives_way_to_the_nearest_lit_one(tmp_path, black, expected):
    frames = np.stack(counting(11))
    frames[black] = 0
    for source in (frames, write_video(tmp_path / "gaps.avi", frames)):
        found, (note,) = positions(source)
        assert found == expected and "black, so the nearest lit frame" in note


@given(st.sets(st.integers(2, 39), max_size=19))
def test_every_frame_is_the_nearest_lit_one(black):
    frames, lit = np.stack(counting(40)), np.setdiff1d(range(40), list(black))
    frames[list(black)] = 0
    found = read_faces(frames, KeyFrames(), every_frame, WHOLE).pixels[:, 0, 0].astype(int) - 100
    nearest = abs(lit[:, None] - np.arange(40)).min(0)
    assert np.isin(found, lit).all() and (abs(found - np.arange(40)) == nearest).all()


def test_the_onset_never_stands_in_for_a_black_apex():
    frames = np.stack(counting(9))
    frames[1:4] = 0
    assert positions(frames, apex=1)[0] == [0, 4, 8]
    for count in (2, 4):
        with pytest.raises(UnusableSampleError, match="mostly black"):
            positions(frames[:count])


def test_times_become_frames_by_timestamps_or_the_given_rate(tmp_path):
    video, frames = write_video(tmp_path / "25fps.avi", counting(26)), np.stack(counting(26))
    assert positions(video, start=0.2, end=0.6)[0] == [5, 10, 15]
    assert positions(video, start=0.2, end=1.04)[0] == [5, 15, 25]  # the video's duration
    assert positions(video, onset=1, start=0.2, end=0.6)[0] == [1, 8, 15]
    for source in (video, frames):
        faces = read_faces(source, KeyFrames(start=0.1, end=0.2), tuple, WHOLE, Hints(fps=100))
        assert (faces.pixels[:, 0, 0] - 100).tolist() == [10, 15, 20]
    with pytest.raises(UnusableSampleError, match=r"end is at 2 s, but it lasts 1\.04 s"):
        positions(video, end=2)
    with pytest.raises(UnusableSampleError, match="start is a time, but it has no frame rate"):
        positions(frames, start=0.1)


def test_a_number_in_a_wide_gap_is_not_applied():
    clip = ArrayClip(counting(6))
    clip.numbers = [1, 2, 3, 5, 200, 201]
    assert spans.find_ends(clip, KeyFrames(onset=4)) == (3, 5)
    with pytest.raises(UnusableSampleError, match=r"onset is frame 46.* with a gap there"):
        spans.find_ends(clip, KeyFrames(onset=46))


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
        (wall, {"onset": 1, "offset": 0}, "the onset is not before the offset"),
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

    transform = alignment.transform_from_eyes(haar.find_faces(frame)[0], 100)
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


def scene(*people):
    """A frame with each (portrait, left, top) on a plain wall."""
    frame = np.full((320, 480), 120, np.uint8)
    for portrait, left, top in people:
        frame[top : top + len(portrait), left : left + len(portrait)] = portrait.clip(0, 255)
    return frame[None]


def test_of_several_faces_the_largest_is_taken_and_that_is_said(rng):
    small, large = (synthetic.draw_person(rng, side).portrait for side in (190, 260))
    both = scene((small, 0, 60), (large, 210, 30))
    faces = read_faces(both, KeyFrames(), tuple, HAAR)
    alone = read_faces(scene((large, 210, 30)), KeyFrames(), tuple, HAAR)
    assert np.corrcoef(faces.pixels.ravel(), alone.pixels.ravel())[0, 1] > 0.9
    assert "2 faces, and the largest, at x=3" in faces.notes[0] and not alone.notes

    boxed = read_faces(both, KeyFrames(), tuple, HAAR, Hints(box=(31, 92, 128, 128)))
    np.testing.assert_array_equal(
        boxed.pixels[0], cv2.resize(both[0, 92:220, 31:159], (64, 64), interpolation=cv2.INTER_AREA)
    )
    with pytest.raises(UnusableSampleError, match="outside the picture"):
        read_faces(both, KeyFrames(), tuple, HAAR, Hints(box=(900, 0, 50, 50)))


def test_given_eyes_are_put_in_their_places():
    frame = np.full((1, 200, 200), 50, np.uint8)
    for centre, tone in (((60, 90), 200), ((130, 70), 250)):
        cv2.circle(frame[0], centre, 6, tone, -1)
    face = read_faces(frame, KeyFrames(), tuple, HAAR, Hints(eyes=(130, 70, 60, 90))).pixels[0]
    assert [face[y, x] for x, y in (alignment.EYES * 64).astype(int)] == [200, 250]


def test_cropped_faces_are_not_detected_again_unless_asked(tmp_path, rng):
    crop = rng.integers(90, 110, (64, 64), np.uint8)
    arguments = write_image(tmp_path / "crop.png", crop), KeyFrames(), tuple
    np.testing.assert_array_equal(read_faces(*arguments, HAAR, Hints(True)).pixels[0], crop)
    with pytest.raises(UnusableSampleError, match="no face was found"):
        read_faces(*arguments, HAAR.model_copy(update={"realign": True}), Hints(True))


def framed(person, left, top, right, bottom, size):
    """A part of a drawn portrait of 160 pixels, at another width and height."""
    part = person.portrait[top:bottom, left:right].clip(0, 255).astype(np.uint8)
    return cv2.resize(part, size, interpolation=cv2.INTER_AREA)


@pytest.mark.parametrize(
    ("part", "size", "cropped"),
    [
        ((0, 0, 160, 160), (160, 160), False),
        ((0, 0, 160, 160), (400, 400), False),
        ((0, 0, 160, 160), (48, 48), True),
        ((30, 32, 130, 132), (128, 128), True),
        ((30, 32, 130, 132), (224, 224), True),
        ((38, 36, 122, 138), (280, 340), True),
    ],
)
def test_one_rule_says_what_is_a_crop_in_files_and_arrays(tmp_path, rng, part, size, cropped):
    picture = framed(synthetic.draw_person(rng), *part, size)
    sources = picture[None], write_image(tmp_path / "a.png", picture), ArrayClip([picture])
    whole = read_faces(picture[None], KeyFrames(), tuple, AUTO, Hints(cropped=True)).pixels
    results = [read_faces(source, KeyFrames(), tuple, AUTO) for source in sources]
    for faces in results:
        assert faces.cropped == cropped
        assert np.array_equal(faces.pixels, whole) == cropped
        np.testing.assert_array_equal(faces.pixels, results[0].pixels)


def test_a_small_picture_is_a_crop_unless_it_shows_a_scene(rng):
    small = np.full((1, 96, 128), 120, np.uint8)
    assert read_faces(small, KeyFrames(), tuple, AUTO).cropped
    person = synthetic.draw_person(rng)
    small[0, 10:80, 50:120] = framed(person, 0, 0, 160, 160, (70, 70))
    faces = read_faces(small, KeyFrames(), tuple, AUTO)
    large = read_faces(framed(person, 0, 0, 160, 160, (160, 160))[None], KeyFrames(), tuple, AUTO)
    assert not faces.cropped and np.corrcoef(faces.pixels.ravel(), large.pixels.ravel())[0, 1] > 0.7


def test_a_large_array_without_a_face_is_refused(rng):
    with pytest.raises(UnusableSampleError, match="no face was found"):
        read_faces(rng.integers(90, 110, (1, 224, 224), np.uint8), KeyFrames(), tuple, AUTO)


@pytest.mark.parametrize("absent", ["CascadeClassifier", "data", "files"])
def test_another_opencv_is_named_with_the_remedy(monkeypatch, tmp_path, absent, rng):
    never_searched = rng.integers(256, size=(1, 320, 480), dtype=np.uint8)  # see conftest.py
    monkeypatch.setattr(haar, "_loaded", threading.local())
    if absent == "files":
        monkeypatch.setattr(cv2.data, "haarcascades", str(tmp_path))
    else:
        monkeypatch.delattr(cv2, absent)
    with pytest.raises(JferError, match="pip install opencv-contrib-python-headless") as raised:
        read_faces(never_searched, KeyFrames(), tuple, AUTO)
    assert not isinstance(raised.value, UnusableSampleError)  # the command must stop


def wandering(rng, count, reach=70):
    """A head that moves and tilts, with fresh noise in each frame."""
    portrait = synthetic.draw_person(rng).portrait
    for time in np.linspace(0, 1, count):
        move = cv2.getRotationMatrix2D((80, 80), reach / 7 * time, 1 + reach / 500 * time)
        move[:, 2] += 20 + reach * time, 20 + reach / 3 * np.sin(3 * time)
        frame = cv2.warpAffine(portrait, move, (280, 240), borderMode=cv2.BORDER_REPLICATE)
        yield np.clip(frame + rng.normal(0, 2, frame.shape), 0, 255).astype(np.uint8)


def every_frame(span):
    return range(span.onset, span.offset + 1)


def shifts(faces):
    """Each face's distance from the first, by a method that the product does not use."""
    window = cv2.createHanningWindow(faces[0].shape, cv2.CV_64F)
    pairs = ((faces[0].astype(float), face.astype(float)) for face in faces)
    return np.array([np.hypot(*cv2.phaseCorrelate(*pair, window)[0]) for pair in pairs])


def test_a_head_is_followed_in_a_long_clip_only(tmp_path, rng):
    video = write_video(tmp_path / "talk.avi", list(wandering(rng, 40)))  # 1.6 s
    followed = read_faces(video, KeyFrames(), every_frame, HAAR)
    assert shifts(followed.pixels).max() < 0.3 and not followed.notes
    ends = read_faces(video, KeyFrames(), tuple, HAAR).pixels
    np.testing.assert_array_equal(ends, followed.pixels[[0, 20, 39]])

    fixed = read_faces(
        video, KeyFrames(), tuple, HAAR.model_copy(update={"follow": "never"})
    ).pixels
    assert shifts(fixed)[1] > 10
    slow_motion = read_faces(video, KeyFrames(), tuple, HAAR, Hints(fps=200)).pixels
    np.testing.assert_array_equal(slow_motion, fixed)


@pytest.mark.parametrize(("reach", "most"), [(0, 10), (70, 22)])
def test_few_frames_are_registered_and_fewer_of_a_still_head(rng, monkeypatch, reach, most):
    frames, seen, moved = np.stack(list(wandering(rng, 60, reach))), [], motion.moved
    monkeypatch.setattr(motion, "moved", lambda *points: seen.append(points) or moved(*points))
    faces = read_faces(frames, KeyFrames(), every_frame, HAAR, Hints(fps=30)).pixels
    assert most / 2 < len(seen) <= most and shifts(faces).max() < 0.3


def test_following_adds_no_jitter_to_a_still_head(rng):
    frames = np.stack(list(wandering(rng, 20, reach=0)))
    faces = read_faces(frames, KeyFrames(), every_frame, HAAR, Hints(fps=10)).pixels
    assert shifts(faces).max() < 0.1


def test_a_face_that_is_lost_is_found_again_and_that_is_said(rng):
    frames = np.stack(list(wandering(rng, 30, reach=0)))
    frames[10:14], frames[14:] = 120, np.roll(frames[14:], 90, axis=2)
    faces = read_faces(frames, KeyFrames(), every_frame, HAAR, Hints(fps=10))
    assert shifts(faces.pixels[[0, -1]])[1] < 2
    assert "could not be followed in" in faces.notes[0]


def test_a_moving_head_is_followed_where_the_frame_rate_is_unknown(rng):
    faces = read_faces(np.stack(list(wandering(rng, 40))), KeyFrames(), tuple, HAAR)
    assert shifts(faces.pixels).max() < 0.3 and not faces.notes


@pytest.fixture(scope="module")
def tiles():
    """Two people, by their initials, and a wall. The second wears glasses."""
    rng = np.random.default_rng(1)
    a, b = (synthetic.draw_person(rng).portrait.clip(0, 255).astype(np.uint8) for _ in "ab")
    for x in (62, 98):
        cv2.circle(b, (x, 68), 14, 20, 3)
    return {"a": a, "b": b, "-": np.full_like(a, 150)}


def call(tiles, *shots):
    """Frames of people side by side, from each shot's seating and its number of frames."""
    frames = [np.hstack([tiles[seat] for seat in seats]) for seats, _ in shots]
    return np.repeat(frames, [count for _, count in shots], axis=0)


LEFT = (29, 35, 102, 102)


@pytest.mark.parametrize("fps", [10, 25])  # followed, and short enough for one transform
@pytest.mark.parametrize(
    "shots",
    [
        [("ab", 8), ("-b", 5), ("ab", 7)],
        [("ab", 10), ("-b", 1), ("ab", 9)],
        [("-b", 3), ("ab", 17)],
        [("ab", 14), ("-b", 6)],
        [("ab", 14), ("b-", 6)],
        [("ab", 14), ("ba", 6)],
    ],
)
def test_a_clip_stays_with_one_person(tiles, shots, fps):
    hints = Hints(box=LEFT, fps=fps)
    faces = read_faces(call(tiles, *shots), KeyFrames(), tuple, AUTO, hints)
    person = read_faces(tiles["a"][None], KeyFrames(), tuple, AUTO, hints).pixels
    assert abs(faces.pixels - person.astype(float)).mean((1, 2)).max() < 2


@pytest.mark.parametrize("fps", [10, 30])
@pytest.mark.parametrize(
    "shots",
    [[("a-", 5), ("--", 25)], [("a-", 5), ("-b", 25)], [("--", 12), ("a-", 5), ("--", 13)]],
)
def test_a_face_that_is_mostly_absent_is_refused(tiles, shots, fps):
    with pytest.raises(UnusableSampleError, match="seen in only 5 of its 30 frames"):
        read_faces(call(tiles, *shots), KeyFrames(), tuple, AUTO, Hints(fps=fps))


@pytest.mark.parametrize("side", [160, 96])  # a scene, and so small that it counts as a crop
@pytest.mark.parametrize("grey", [0, 110])
@pytest.mark.parametrize("shown", [[0, 1, 2, 3, 4], [25, 26, 27, 28, 29], [0, 1, 15, 28, 29]])
def test_a_window_needs_a_face_in_most_frames(tiles, side, grey, shown):
    face = cv2.resize(tiles["a"], (side, side), interpolation=cv2.INTER_AREA)
    frames = np.full((30, side, side), grey, np.uint8)
    frames[shown] = face
    with pytest.raises(UnusableSampleError, match=r"face|mostly black"):
        read_window(ArrayClip(frames), tuple, AUTO, colour=False)
    assert len(read_window(ArrayClip([face] * 30), tuple, AUTO, colour=False).pixels) == 3


@pytest.mark.parametrize(("kept", "peak"), [(slice(0, 17), 14), (slice(7, 29), 7)])
def test_the_apex_is_spotted_despite_drift_noise_and_a_blink(rng, kept, peak):
    person = synthetic.draw_person(rng)
    frames = synthetic.draw_clip(person, "positive", rng, frames=29)
    frames = np.concatenate([frames[:1], frames[kept][1:]])  # a neutral onset
    y = round((person.eye[1] + 1) * 79.5)
    frames[2:5, y - 4 : y + 4] = np.roll(frames[2:5], 3, axis=1)[:, y - 4 : y + 4]

    def apex(**keys):
        spans, face = [], HAAR.model_copy(update={"apex": "spot"})
        read_faces(frames, KeyFrames(**keys), lambda span: spans.append(span) or span, face)
        return spans[0].apex

    assert abs(apex() - peak) <= 1
    assert apex(apex=3) == 3


def test_a_blank_face_has_no_apex_to_spot():
    face = WHOLE.model_copy(update={"apex": "spot"})
    faces = read_faces(np.stack(counting(9)), KeyFrames(), tuple, face)
    assert faces.pixels[1, 0, 0] == 104 and "too little texture" in faces.notes[0]


def test_a_missing_model_says_which_file_to_get_and_where_to_put_it(tmp_path, monkeypatch):
    def offline(*arguments, **options):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    (tmp_path / "page.onnx").write_text("<html>")
    for file, cause in [
        ("", "be downloaded"),
        ("no.onnx", "not exist"),
        ("page.onnx", "not a YuNet"),
    ]:
        with pytest.raises(JferError, match=f"{cause}.* Get face_detection_yunet.*face.yunet_file"):
            detectors.prepare(FaceSettings(detector="yunet", yunet_file=file))
    assert detectors.detector(detectors.prepare(FaceSettings())) is haar.find_faces


def test_a_model_counts_by_its_weights_and_not_its_path(tmp_path):
    for name, weights in (("a", "first"), ("b", "first"), ("c", "second")):
        (tmp_path / name).write_text(weights)
    a, b, c = (detectors.identity(FaceSettings(yunet_file=name)) for name in "abc")
    assert a == b != c


YUNET = Path(os.environ.get("JFER_TEST_YUNET", "")).absolute()


@pytest.mark.skipif(not YUNET.is_file(), reason="JFER_TEST_YUNET names no model")
def test_yunet_finds_the_eyes(rng):
    person = synthetic.draw_person(rng, 260)
    detect = detectors.detector(detectors.prepare(FaceSettings(yunet_file=str(YUNET))))
    drawn = (np.array([[-1, 1], [1, 1]]) * person.eye + 1) * 129.5 + [100, 30]
    np.testing.assert_allclose(detect(scene((person.portrait, 100, 30))[0])[0], drawn, atol=4)
    assert detect(scene()[0]) == []
