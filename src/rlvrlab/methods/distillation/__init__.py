"""Learning each next token from a teacher: another model, or the policy when it knows more."""

METHODS = {
    "opd": "opd:Opd",
}
