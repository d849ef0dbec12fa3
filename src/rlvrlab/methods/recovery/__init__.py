"""Reaching answers that the policy does not find alone."""

METHODS = {
    "eapo": "eapo:Eapo",
    "latent_revise": "latent_revise:LatentRevise",
}
