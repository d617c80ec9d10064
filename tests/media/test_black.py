import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jfer.media.black import is_black


@given(st.integers(0, 2**32), st.floats(0, 0.05), st.booleans(), st.sampled_from([(), (3,)]))
def test_a_frame_is_black_if_a_hundredth_of_its_probes_is_lit(seed, share, in_middle, channels):
    generator, shape = np.random.default_rng(seed), (128, 160, *channels)
    frame = np.where(generator.random(shape) < share, 25, 24).astype(np.uint8)
    if in_middle:
        frame[:] = 24
        frame[64, : round(share * 1600)] = 25
    assert is_black(frame) == ((frame[::4, ::4] == 25).mean() <= 0.01)
