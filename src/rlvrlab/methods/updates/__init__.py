"""Other things to learn from: old rollouts, teachers and hidden states."""

METHODS = {
    "rollout_replay": "rollout_replay:RolloutReplay",
    "ptd_po": "ptd_po:PtdPo",
    "hidden_align": "hidden_align:HiddenAlign",
}
MEASURES = {"anchor_cosines": "hidden_align:AnchorCosines", "hint_gain": "tutor_hints:HintGain"}
