"""TV-L1 optical flow: the solver, and the median filter and resampling that it needs."""

from jfer.features.tvl1.solver import tvl1_flow

__all__ = ["tvl1_flow"]
