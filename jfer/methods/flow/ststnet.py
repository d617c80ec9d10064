"""STSTNet on u, v and strain, for a fixed number of epochs. Liong and others, 2019."""

from typing import Literal

from flax import nnx
from pydantic import Field

from jfer.methods.flow.flow_classifier import FlowClassifier, FlowTraining, StrainFlowSettings
from jfer.methods.inner_fits import ThresholdFolds
from jfer.models import STSTNet


class _StstnetFlow(StrainFlowSettings):
    size: Literal[28] = 28


class _StstnetTraining(FlowTraining):
    epochs: int = Field(500, ge=1, le=100_000)
    learning_rate: float = Field(5e-5, gt=0)
    threshold_folds: ThresholdFolds = 0  # MEB's threshold is one half


class Ststnet(FlowClassifier):
    flow: _StstnetFlow = _StstnetFlow()
    train: _StstnetTraining = _StstnetTraining()

    def network(self, shape: tuple[int, ...], classes: int, rngs: nnx.Rngs) -> STSTNet:
        return STSTNet(classes=classes, rngs=rngs)
