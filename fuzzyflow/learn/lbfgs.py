"""Limited-memory BFGS with a preconditioner.

scipy's implementation takes no preconditioner, and its overhead per iteration exceeds the cost of
a gradient on a small table.
"""

from collections import deque
from collections.abc import Callable

from fuzzyflow.data.array_types import FloatArray

type ObjectiveFunction = Callable[[FloatArray], tuple[float, FloatArray]]  # loss and gradient
type Preconditioner = Callable[[FloatArray], FloatArray]
# Recent steps, each with its change in gradient and the dot product of the two.
type _History = deque[tuple[FloatArray, FloatArray, float]]

_HISTORY_SIZE = 6
_MAX_BACKTRACK_COUNT = 12
_BACKTRACK_FACTOR = 0.4
_ARMIJO_CONSTANT = 1e-4


def minimize_lbfgs(
    objective: ObjectiveFunction,
    x: FloatArray,
    precondition: Preconditioner,
    max_iterations: int,
    tolerance: float,
    initial_evaluation: tuple[float, FloatArray] | None = None,
) -> FloatArray:
    """Return an approximate minimizer of `objective`, starting from the vector `x`.

    Iteration stops once the predicted decrease is below `tolerance`, or the line search fails.
    `precondition` multiplies a vector by an estimate of the inverse Hessian. `initial_evaluation`
    is `objective(x)`, if that is known.
    """
    loss, gradient = initial_evaluation or objective(x)
    history: _History = deque(maxlen=_HISTORY_SIZE)
    for _ in range(max_iterations):
        step = -_apply_inverse_hessian(gradient, history, precondition)
        slope = float(step @ gradient)
        if -slope / 2 < tolerance:
            break
        for _ in range(_MAX_BACKTRACK_COUNT):
            new_loss, new_gradient = objective(x + step)
            if new_loss <= loss + _ARMIJO_CONSTANT * slope:
                break
            step, slope = step * _BACKTRACK_FACTOR, slope * _BACKTRACK_FACTOR
        else:
            break
        gradient_change = new_gradient - gradient
        if (curvature := float(step @ gradient_change)) > 1e-10:
            history.append((step, gradient_change, curvature))
        x, loss, gradient = x + step, new_loss, new_gradient
    return x


def _apply_inverse_hessian(
    vector: FloatArray, history: _History, precondition: Preconditioner
) -> FloatArray:
    """Return `vector` times the approximate inverse Hessian, by the two-loop recursion."""
    alphas = []
    for step, gradient_change, curvature in reversed(history):
        alphas.append(step.dot(vector) / curvature)
        vector = vector - alphas[-1] * gradient_change
    vector = precondition(vector)
    if history:
        _, gradient_change, curvature = history[-1]
        vector *= curvature / gradient_change.dot(precondition(gradient_change))
    for step, gradient_change, curvature in history:
        vector += (alphas.pop() - gradient_change.dot(vector) / curvature) * step
    return vector
