"""The chance of success after a history: a logistic function of frozen embeddings, fitted by squared error."""

from dataclasses import dataclass, field

import numpy as np

WINDOW = 2048  # examples; older ones tell of a policy that has since changed
LOGIT_VARIANCE = 4.0  # under the prior, whatever the model's width
NOISE_VARIANCE = 0.2  # of a value that is backed up from a few leaves


@dataclass
class Predictor:
    """Holds only arrays, which are its checkpoint."""

    examples: dict[str, np.ndarray] = field(default_factory=dict)
    fitted: dict[str, np.ndarray] = field(default_factory=dict)

    def predict(self, states_RD: np.ndarray) -> np.ndarray:
        from scipy.special import expit

        if not self.fitted:
            return np.full(len(states_RD), 0.5)
        return np.asarray(expit(self._features(states_RD) @ self.fitted["weights"]))

    def learn(self, states_RD: np.ndarray, values_R: np.ndarray) -> None:
        from scipy.optimize import minimize
        from scipy.special import expit

        new = {"states": states_RD.astype(np.float32), "values": values_R}
        self.examples = {k: np.concatenate([self.examples.get(k, rows[:0]), rows])[-WINDOW:] for k, rows in new.items()}
        states_ND, values_N = self.examples["states"].astype(np.float64), self.examples["values"]
        spread_D = states_ND.std(axis=0)
        self.fitted = {"centre": states_ND.mean(axis=0), "scale": spread_D + 0.01 * spread_D.mean() + 1e-12}
        features_NF = self._features(states_ND)

        def loss(weights_F: np.ndarray) -> tuple[float, np.ndarray]:
            v_N, penalty = expit(features_NF @ weights_F), NOISE_VARIANCE / LOGIT_VARIANCE
            slope_F = 2 * ((v_N - values_N) * v_N * (1 - v_N)) @ features_NF + 2 * penalty * weights_F
            return np.sum((v_N - values_N) ** 2) + penalty * weights_F @ weights_F, slope_F

        start_F = np.zeros(features_NF.shape[1])
        self.fitted["weights"] = minimize(loss, start_F, jac=True, method="L-BFGS-B", options={"maxiter": 50}).x

    def _features(self, states_RD: np.ndarray) -> np.ndarray:
        """Standardised to about unit length, and a constant."""
        standard_RD = (states_RD - self.fitted["centre"]) / self.fitted["scale"] / np.sqrt(states_RD.shape[1])
        return np.column_stack([standard_RD, np.ones(len(states_RD))])
