import jax
import jax.numpy as jnp
import jaxtyping
import numpy as np
import pytest

from jfer.features import flow
from jfer.features.flow_views import flow_views
from jfer.runtime import fixed_jax_settings

COLOUR = np.zeros((8, 8, 3))


def test_a_wrong_argument_or_result_fails(monkeypatch):
    with pytest.raises(jaxtyping.TypeCheckError, match="parameters of .*flow_views"):
        flow_views(COLOUR[..., :2])
    monkeypatch.setattr(flow, "normalize_flow", lambda values: jnp.zeros((2, 2, 3)))
    with pytest.raises(jaxtyping.TypeCheckError, match="return value of .*centre_flow"):
        jax.eval_shape(lambda: flow.centre_flow(COLOUR))


def test_a_silent_broadcast_fails_in_jfer_alone(monkeypatch):
    def broadcast(values):
        return jnp.asarray(values) + jnp.arange(3)

    monkeypatch.setattr(flow, "centre_flow", broadcast)
    with fixed_jax_settings():
        assert broadcast(COLOUR).shape == COLOUR.shape
        with pytest.raises(ValueError, match="jax_numpy_rank_promotion='raise'"):
            flow.standardize_flow(COLOUR)
