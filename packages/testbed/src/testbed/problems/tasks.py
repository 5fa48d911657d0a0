"""Held-out search spaces: no setting of `pybads.tuning` was chosen on them.

Their minima have no closed form. Each loss is measured from the lowest value that long searches found.
"""

from typing import Any

import numpy as np

from testbed.problems.spaces import TuningProblem, parameter


def support_vectors() -> TuningProblem:
    """Principal components and a support vector regression on scikit-learn's diabetes data.

    The loss is the cross-validated squared error, in percent of the variance.
    """
    from sklearn.datasets import load_diabetes
    from sklearn.decomposition import PCA
    from sklearn.model_selection import cross_val_predict
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import SVR

    X, y = load_diabetes(return_X_y=True)
    X, y = X / X.std(axis=0), (y - y.mean()) / y.std()

    def loss(components: float, **settings: Any) -> float:
        model = make_pipeline(PCA(int(components)), SVR(**settings))
        return max(100 * float(np.mean((cross_val_predict(model, X, y, cv=3) - y) ** 2)) - 48.66, 0.0)

    space = [
        parameter("C", "loguniform", low=1e-2, high=1e2),
        parameter("gamma", "loguniform", low=1e-4, high=1.0),
        parameter("epsilon", "uniform", low=0.0, high=1.0),
        parameter("components", "uniform", low=1, high=11, step=1),
        parameter("kernel", "categorical", values=["rbf", "sigmoid"]),
    ]
    return TuningProblem(loss, space, 50)


def controller() -> TuningProblem:
    """A PID controller for two lags and a delay. The loss is the log of a time-weighted tracking error."""
    dt, delay = 0.1, 8

    def loss(gain: float, integral: float, derivative: float, smoothing: float, setpoint: float) -> float:
        inner = output = summed = slope = cost = 0.0
        commands = [0.0] * delay
        for step in range(300):
            change = dt * (inner - output)
            inner, output = inner + dt * (commands[-delay] - inner) / 3, output + change
            summed += dt * (1 - output)
            slope += (change / dt - slope) * dt / (dt + smoothing)
            command = gain * (setpoint - output) + integral * summed - derivative * slope
            commands.append(min(max(command, -5.0), 5.0))
            cost += dt * (step * dt * abs(1 - output) + 0.5 * abs(commands[-1] - commands[-2]))
        return max(float(np.log(cost)) - 1.077, 0.0)

    space = [
        *(parameter(name, "loguniform", low=1e-2, high=20.0) for name in ("gain", "integral", "derivative")),
        parameter("smoothing", "loguniform", low=1e-2, high=3.0),
        parameter("setpoint", "uniform", low=0.0, high=1.0),
    ]
    return TuningProblem(loss, space, 70)


def coating() -> TuningProblem:
    """Three thin films on silicon. The loss is the mean reflectance of visible light, in percent."""
    indices = {"MgF2": 1.38, "Al2O3": 1.65, "ZrO2": 2.05, "TiO2": 2.4}
    wavelengths = np.linspace(400, 800, 41)

    def loss(**films: Any) -> float:
        admittance = np.full(len(wavelengths), 3.9 + 0j)
        for layer in "123":
            n = indices[films[f"material{layer}"]]
            tangent = np.tan(2 * np.pi * n * films[f"thickness{layer}"] / wavelengths)
            admittance = n * (admittance + 1j * n * tangent) / (n + 1j * admittance * tangent)
        return max(100 * float(np.mean(np.abs((1 - admittance) / (1 + admittance)) ** 2)) - 0.886, 0.0)

    space = [parameter(f"thickness{layer}", "uniform", low=10.0, high=250.0) for layer in "123"]
    space += [parameter(f"material{layer}", "categorical", values=list(indices)) for layer in "123"]
    return TuningProblem(loss, space, 80)
