# These act only where vote and gold differ, which tests of their own arrange.
noisy_label: {changes: null}
majority_labels: {changes: null}
