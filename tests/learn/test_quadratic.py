"""`QuadraticModel` against ridge regression solved from scratch, for which it is exact."""

import numpy as np
import pytest

from fuzzyflow.learn.quadratic import QuadraticModel, compute_inverse_hessians

FEATURE_COUNT, ROW_COUNT = 5, 200
ALL_FEATURES = np.arange(FEATURE_COUNT)


class RidgeProblem:
    """Random least squares with one target per raw score. Feature 0 is the intercept."""

    def __init__(self, score_count):
        rng = np.random.default_rng(0)
        self.features = rng.random((FEATURE_COUNT, ROW_COUNT))
        self.features[0] = 1
        self.y_true = rng.normal(size=(score_count, ROW_COUNT))
        self.l2 = np.full(FEATURE_COUNT, 0.5)

    def solve(self, kept):
        """Return the coefficients, with 0 outside `kept`, and the minimum loss of each score."""
        x, coefficients = self.features[kept], np.zeros((len(self.y_true), FEATURE_COUNT))
        coefficients[:, kept] = np.linalg.solve(
            x @ x.T + np.diag(self.l2[kept]), x @ self.y_true.T
        ).T
        errors = coefficients @ self.features - self.y_true
        return coefficients, 0.5 * ((errors**2).sum(axis=1) + coefficients**2 @ self.l2)

    def solve_without(self, removed):
        """Return the coefficients and each score's increase in loss without `removed`."""
        coefficients, losses = self.solve(np.delete(ALL_FEATURES, removed))
        return coefficients, losses - self.solve(ALL_FEATURES)[1]

    def build_model(self, kept=ALL_FEATURES):
        hessians = np.ones_like(self.y_true)
        inverses = compute_inverse_hessians(self.features[kept], hessians, self.l2[kept])
        return QuadraticModel(self.solve(kept)[0][:, kept], inverses)


@pytest.fixture(params=[1, 3])
def problem(request):
    return RidgeProblem(request.param)


def test_rule_addition_equals_solving_with_the_rule(problem):
    model, new_feature = problem.build_model(ALL_FEATURES[:-1]), problem.features[-1]
    cross_hessians = np.tile(
        (problem.features[:-1] @ new_feature)[:, None], (len(problem.y_true), 1, 1)
    )
    projections, schur_complements = model.project_candidates(
        cross_hessians,
        np.full((len(problem.y_true), 1), new_feature @ new_feature),
        problem.l2[-1:],
    )
    residuals = problem.y_true - model.coefficients @ problem.features[:-1]
    coefficients = residuals @ new_feature / schur_complements[:, 0]
    actual = model.add_rule(projections[..., 0], schur_complements[:, 0], coefficients)
    expected = problem.build_model()
    np.testing.assert_allclose(actual.coefficients, expected.coefficients, atol=1e-4)
    np.testing.assert_allclose(actual.inverse_hessians, expected.inverse_hessians, atol=1e-5)


@pytest.mark.parametrize("has_shared_hessian", [False, True])
@pytest.mark.parametrize("rule_index", range(FEATURE_COUNT - 1))
def test_rule_removal_equals_solving_without_the_rule(problem, rule_index, has_shared_hessian):
    matrices = slice(1 if has_shared_hessian else None)
    coefficients, inverse_hessians = problem.build_model()
    model = QuadraticModel(coefficients, inverse_hessians[matrices])
    expected, increases = problem.solve_without(rule_index + 1)
    kept = np.delete(ALL_FEATURES, rule_index + 1)

    assert model.compute_removal_costs()[rule_index] == pytest.approx(increases.sum(), rel=1e-3)
    costs_by_score = model.compute_removal_costs_by_score()[:, rule_index]
    np.testing.assert_allclose(costs_by_score, increases, rtol=1e-3)
    shift = model.compute_removal_shifts()[:, rule_index]
    np.testing.assert_allclose(coefficients - shift, expected, atol=1e-4)
    reduced = model.remove_rule(rule_index)
    np.testing.assert_allclose(reduced.coefficients, expected[:, kept], atol=1e-4)
    expected_inverses = problem.build_model(kept).inverse_hessians[matrices]
    np.testing.assert_allclose(reduced.inverse_hessians, expected_inverses, atol=1e-9)


def test_joint_removal_cost_equals_solving_without_the_features(problem):
    cost = problem.build_model().compute_joint_removal_cost(slice(2, 4))
    assert cost == pytest.approx(problem.solve_without([2, 3])[1].sum(), rel=1e-3)


def test_zeroing_coefficients_refits_each_score_separately():
    problem = RidgeProblem(3)
    model = problem.build_model()
    model.zero_coefficients(np.array([0, 2]), np.array([1, 3]))
    model.zero_coefficients(np.array([2]), np.array([0]))
    for score_index, removed in enumerate([[2], [], [1, 4]]):
        expected = problem.solve_without(removed)[0][score_index]
        np.testing.assert_allclose(model.coefficients[score_index], expected, atol=1e-4)


def test_newton_step_on_a_projected_candidate_equals_solving_with_it(problem):
    model = problem.build_model(ALL_FEATURES[:-1])
    features, candidate = problem.features[:-1], problem.features[-1:]
    projections, schur_complements = model.project_candidates(
        (features @ candidate.T)[None], candidate @ candidate.T, problem.l2[-1:]
    )
    step = (problem.y_true - model.coefficients @ features) @ candidate.T / schur_complements
    coefficients = np.hstack([model.coefficients - projections[:, :, 0] * step, step])
    np.testing.assert_allclose(coefficients, problem.solve(ALL_FEATURES)[0], atol=1e-4)
