"""SSSNet on u, v and strain, for a fixed number of epochs. Varanka, Peng and Zhao, 2021."""

from flax import nnx
from pydantic import Field

from jfer.methods.flow.flow_classifier import FlowClassifier, FlowTraining, StrainFlowSettings
from jfer.methods.inner_fits import ThresholdFolds
from jfer.models import SSSNet


class _SssnetFlow(StrainFlowSettings):
    size: int = Field(64, ge=28, le=256)


class _SssnetTraining(FlowTraining):
    epochs: int = Field(200, ge=1, le=100_000)
    learning_rate: float = Field(1e-4, gt=0)
    threshold_folds: ThresholdFolds = 0  # MEB's threshold is one half


class Sssnet(FlowClassifier):
    flow: _SssnetFlow = _SssnetFlow()
    train: _SssnetTraining = _SssnetTraining()

    def network(self, shape: tuple[int, ...], classes: int, rngs: nnx.Rngs) -> SSSNet:
        return SSSNet(classes=classes, side=shape[0], rngs=rngs)
