"""The heads for targets with several columns equal plain forms on each column's known rows."""

import numpy as np
from sklearn.feature_selection import f_regression
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge

from jfer.heads.kernel_ensemble import KernelSettings, StandardView
from jfer.heads.regression_ensemble import fit_masked_machine
from jfer.heads.selection import SelectionFold, SelectionSvmSettings, fit_selection_svms
from jfer.heads.solvers import solver_for
from jfer.tasks.values import Values


def problem(rng):
    features = rng.normal(size=(40, 12)).astype(np.float32)
    targets = features[:, :3] + 0.6 * features[:, 3:6] + rng.normal(5, [0.1, 0.1, 3], (40, 3))
    targets[::3, 1] = np.nan
    return features, targets


def test_a_least_squares_svm_on_a_linear_kernel_is_ridge_regression(rng):
    (features, targets), train = problem(rng), np.arange(40) < 30
    solver = solver_for(Values.numbered(3))
    (found,) = solver.held_out(features @ features.T, targets, train, ~train, [4])
    for column, estimates in zip(targets.T, found.T):
        rows = train & ~np.isnan(column)
        expected = Ridge(1 / 4).fit(features[rows], column[rows]).predict(features[~train])
        np.testing.assert_allclose(estimates, expected, atol=1e-3)


def test_each_columns_best_features_are_kept_in_turn(rng):
    features, targets = problem(rng)
    fold = SelectionFold(np.arange(36), np.arange(36) % 3)
    settings = SelectionSvmSettings(inner_folds=3)
    (head,) = fit_selection_svms(abs(features), targets, Values.numbered(3), [fold], [6], settings)
    orders = []
    for column in targets[:36].T:
        known = ~np.isnan(column)
        orders.append(np.argsort(-f_regression(abs(features)[:36][known], column[known])[0]))
    in_turn = dict.fromkeys(np.sort(orders, axis=0).T.ravel().tolist())
    assert head.kept.tolist() == list(in_turn)[:6]


def test_a_masked_machine_equals_kernel_ridge_refitted_for_each_part_and_column(rng):
    (features, targets), parts = problem(rng), np.arange(40) % 4
    view = StandardView.of(features[:, None], features[:, None])
    gram, settings = view.gram(0.2), KernelSettings(gamma=0.2, ridge=[0.01, 3])
    _, held_out = fit_masked_machine(view, targets, parts, settings)

    def crossed(column, ridge):
        known, outputs = ~np.isnan(column), np.full(40, np.nan)
        for part in range(4):
            train, test = known & (parts != part), known & (parts == part)
            model = KernelRidge(alpha=ridge, kernel="precomputed")
            model.fit(gram[train][:, train], column[train])
            outputs[test] = model.predict(gram[test][:, train])
        return outputs

    for column, found in zip(targets.T, held_out.T):
        each = [crossed(column, ridge) for ridge in settings.ridge]
        best = min(each, key=lambda outputs, column=column: np.nansum((outputs - column) ** 2))
        np.testing.assert_allclose(found, best, atol=1e-6)
