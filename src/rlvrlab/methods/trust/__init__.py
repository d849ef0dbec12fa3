"""Trust regions for several updates a batch."""

METHODS = {
    "acpo": "acpo:Acpo",
    "cppo": "cppo:Cppo",
    "ratio_bins": "ratio_bins:RatioBins",
    "prefix_drift": "prefix_drift:PrefixDrift",
}
