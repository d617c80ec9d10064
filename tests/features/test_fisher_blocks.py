import numpy as np
from sklearn.feature_selection import f_classif

import jfer
from jfer.features import fisher


def test_blocks_of_columns_that_do_not_divide_the_features_give_every_score(rng, monkeypatch):
    monkeypatch.setattr(fisher, "_BLOCK_ENTRIES", 1)
    features, labels = rng.random((23, 150), np.float32), np.arange(23) % 3
    expected = f_classif(features, labels)[0] * (3 - 1) / (23 - 3)
    np.testing.assert_allclose(jfer.fisher_score(features, labels), expected, 1e-3, 1e-6)
