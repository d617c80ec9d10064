import pytest
from hypothesis import given
from hypothesis import strategies as st

from jfer.errors import UnusableSampleError
from jfer.media.frame_order import as_series, is_one_series


def named(stems):
    return [stem if stem.endswith(("jpg", "JPG")) else f"{stem}.png" for stem in stems.split("|")]


@pytest.mark.parametrize(
    "stems",
    [
        "onset|apex|offset",
        "s1_happy_Onset|s1_happy_APEX.jpg|s1_happy_offset",
        "clipOnset|clipApex",
        "neutral|peak",
        "neutral|happy",
        "start|middle|end",
        "onset_46|apex_59|offset_100",
        "0_neutral|1_peak|2_neutral",
        "001|002_apex|003",
        "reg_img9|reg_img10|reg_img100",
        "006_9999|006_10000|006_010001",
        "S005_001_00000009|S005_001_00000010",
        "Img1.JPG|img2|IMG3.jpg",
        "img (1)|img (2)|img (10)",
        "0|0.25|0.5|0.75|1|1.25",
        "t0.04s|t0.1s|t0.12s",
        "t1.25|t1.5|t1.75",
        "0.50|0.75|1.00|1.25|1.50",
        "take1.8|take1.9|take1.10|take1.11",
        "f9_cam1|f10_cam1",
        "f1_score0.9|f2_score0.85|f3_score0.9",
        "907_1|112_2|530_3",
        "part1_8|part1_9|part2_10",
        "2024-05-01_12-00-59_500|2024-05-01_12-01-00_000|2024-05-01_12-01-00_500",
        "00-00-58|00-00-59|00-01-00|00-01-59",
        "frame_a|frame_b|frame_c",
        "f1_jpg.rf.f3a9c1d27b6e4f08a1|f2_jpg.rf.0b7d55e9c3a1f2d4e6",
    ],
)
def test_names_are_put_in_the_order_that_they_mean(stems):
    names = named(stems)
    assert as_series(sorted(names)).names == as_series(names[::-1]).names == names
    assert is_one_series(names)


@pytest.mark.parametrize(
    ("stems", "cause"),
    [
        ("color_1|color_2|depth_1|depth_2", "color_1.png and depth_1.png .* different series"),
        ("1|1_mask|2|2_mask", "different series"),
        ("1|2|3|thumbnail", "thumbnail.png .* different series"),
        ("-2|-1|0", "different series"),
        ("cam0_1|cam0_2|cam1_1|cam1_2", "more than one number changes"),
        ("01-01-06-01_1|01-01-06-01_2|01-01-07-01_1", "more than one number changes"),
        ("1.jpg|1|2.jpg|2", "1.jpg and 1.png have the same number"),
        ("01|1|2", "same number"),
        ("img1|img2|img2 - Copy", "img2 - Copy.png looks like a copy"),
        ("img1|img1 (1)|img2", "looks like a copy"),
        ("anna|ben|carl", "have no order"),
        ("face_l|face_r", "have no order"),
        ("happy|sad", "do not say which comes first"),
        ("apex.jpg|apex|onset", "name the same moment"),
        ("1_apex|2_offset|3_onset", "after it by name"),
        ("onset_1|apex_1|onset_2|apex_2", "same number"),
        ("take1.7|take1.12|take1.23", "decimal point"),
    ],
)
def test_names_with_no_one_order_are_refused_with_the_cause(stems, cause):
    with pytest.raises(UnusableSampleError, match=cause):
        as_series(named(stems))
    assert not is_one_series(named(stems))


@given(
    st.lists(st.integers(0, 10**6), min_size=2, max_size=9, unique=True),
    st.sampled_from(["", "img", "S005_001_", "happy end 2-", "clip.mp4_"]),
    st.sampled_from(["", "_cam1", "_1920x1080", "_apex"]),
    st.randoms(),
)
def test_the_changing_number_is_found_wherever_it_stands(numbers, before, after, random):
    names = [f"{before}{number:0{random.randint(1, 8)}}{after}.png" for number in numbers]
    assert as_series(names).counter == sorted(numbers)
