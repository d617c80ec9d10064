"""A scikit-learn pipeline on HOG-TOP histograms.

jfer run examples/hog_pipeline.py --data manifest.csv --set c=0.1
"""

from pydantic import PositiveFloat
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jfer


class HogPipeline(jfer.ScikitMethod):
    c: PositiveFloat = 0.01  # smaller values regularise more

    def extractor(self):
        return jfer.Descriptor(kind="hog", blocks=(6, 6, 2))

    def estimator(self, seed):
        return make_pipeline(StandardScaler(), LogisticRegression(alpha=1 / self.c, max_iter=1000))
