acpo: {options: {clip: 0}} # three small steps take no ratio past 0.2
cppo: {options: {delta: 0.001, average: sequence}} # so that the mask, and not the average, sets it apart from grpo
ratio_bins: {changes: false}
prefix_drift: {changes: false}
