"""Two linear heads on a prefix's last hidden state: the chance of success, and the tokens still to come."""

from dataclasses import dataclass, field

import numpy as np

from rlvrlab.core.records import Rollout

WINDOW = 2048  # examples; older ones came from a policy whose states have since moved
FEWEST = 16  # with fewer examples, all prefixes look alike
LOGIT_VARIANCE = 4.0  # under the prior, whatever the model's width


def succeeded(rollout: Rollout) -> bool:
    return (rollout.reward or 0) > 0 if rollout.correct is None else rollout.correct


@dataclass
class PrefixHeads:
    """Holds only its examples, and is fitted afresh for each prediction."""

    examples: dict[str, np.ndarray] = field(default_factory=dict)

    def learn(self, states: dict[Rollout, np.ndarray], prefix: int) -> None:
        """From the rollouts that were finished and scored, each standing for 1 / p like it."""
        if not (rollouts := [rollout for rollout in states if rollout.reward is not None]):
            return
        new = {
            "states": np.array([states[rollout] for rollout in rollouts], np.float32),
            "success": np.array([succeeded(rollout) for rollout in rollouts]),
            "remaining": np.array([rollout.written - prefix for rollout in rollouts]),
            "weights": np.array([1 / rollout.inclusion for rollout in rollouts]),
        }
        self.examples = {
            name: np.concatenate([self.examples.get(name, values[:0]), values])[-WINDOW:]
            for name, values in new.items()
        }

    @property
    def is_ready(self) -> bool:
        return len(self.examples.get("states", ())) >= FEWEST

    def predict(self, states_RD: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Chances of success, and remaining tokens."""
        from sklearn.linear_model import LogisticRegression, Ridge
        from sklearn.preprocessing import StandardScaler

        seen_ND, success_N, remaining_N, weights_N = (
            self.examples[name].astype(np.float64) for name in ("states", "success", "remaining", "weights")
        )
        scaler, width, weights_N = StandardScaler().fit(seen_ND), seen_ND.shape[1], weights_N / weights_N.mean()
        seen_ND, states_RD = scaler.transform(seen_ND), scaler.transform(states_RD)
        remaining_R = Ridge(alpha=width).fit(seen_ND, remaining_N, weights_N).predict(states_RD)
        success_R = np.full(len(states_RD), success_N[0])
        if success_N.min() < success_N.max():
            head = LogisticRegression(C=LOGIT_VARIANCE / width, tol=1e-3, max_iter=1000)
            success_R = head.fit(seen_ND, success_N, weights_N).predict_proba(states_RD)[:, 1]
        return success_R, remaining_R.clip(remaining_N.min(), remaining_N.max())
