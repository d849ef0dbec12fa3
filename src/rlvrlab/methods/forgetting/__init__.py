"""Keeping what was once solved."""

METHODS = {
    "bbg": "bbg:Bbg",
    "w_reinforce": "bbg:WeightedReinforce",
    "remind": "remind:Remind",
    "random_review": "remind:RandomReview",
    "turnover": "turnover:Turnover",
    "repair_window": "repair_window:RepairWindow",
    "phases": "phases:Phases",
}
