"""A scikit-learn pipeline on HOG-TOP histograms.

jfer run examples/hog_pipeline.py --data manifest.csv --set c=0.1
"""

from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jfer


class HogPipeline(jfer.ScikitMethod):
    c: float = 0.01

    def extractor(self):
        return jfer.Descriptor(kind="hog", blocks=(6, 6, 2))

    def estimator(self, seed):
        return make_pipeline(StandardScaler(), LogisticRegression(C=self.c, max_iter=1000))
