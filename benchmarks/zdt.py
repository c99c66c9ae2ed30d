"""Non-dominated sorting against pymoo's NSGA-II on ZDT1 to ZDT3. Needs `pip install pymoo`."""

from functools import partial

import numpy as np
from common import time_call
from pymoo.algorithms.moo.nsga2 import NSGA2
from pymoo.indicators.hv import HV
from pymoo.optimize import minimize
from pymoo.problems import get_problem

from fuzzyflow.genetic.engine import Problem, minimize_objectives
from fuzzyflow.options.genetic import GeneticOptions

EVALUATION_COUNT = 20_000
OPTIONS = GeneticOptions(
    population=100,
    objectives="nondominated",
    replacement="pooled",
    selection="tournament",
    crossover="simulated_binary",
    mutation="polynomial",
    mutation_rate=0.9,
    generations=1000,
    evaluations=EVALUATION_COUNT,
    target=0,
)


def main() -> None:
    compute_hypervolume = HV(ref_point=np.array([1.1, 1.1]))
    for problem_name in ("zdt1", "zdt2", "zdt3"):
        pymoo_problem, measurements = get_problem(problem_name), []
        problem = Problem(pymoo_problem.evaluate, np.full(pymoo_problem.n_var, 0.1))
        for seed in range(5):
            seconds, result = time_call(
                partial(minimize_objectives, OPTIONS, problem, np.random.default_rng(seed))
            )
            pymoo_seconds, pymoo_result = time_call(
                partial(
                    minimize, pymoo_problem, NSGA2(100), ("n_eval", EVALUATION_COUNT), seed=seed
                )
            )
            assert result.evaluation_count == pymoo_result.algorithm.evaluator.n_eval
            volumes = compute_hypervolume(result.objectives), compute_hypervolume(pymoo_result.F)
            measurements.append((*volumes, seconds, pymoo_seconds))
        volume, pymoo_volume, seconds, pymoo_seconds = np.mean(measurements, axis=0)
        print(
            f"{problem_name}: hypervolume {volume:.4f} / {pymoo_volume:.4f} = "
            f"{volume / pymoo_volume:.1%}; "
            f"seconds {seconds:.2f} / {pymoo_seconds:.2f} = {seconds / pymoo_seconds:.2f}"
        )


if __name__ == "__main__":
    main()
