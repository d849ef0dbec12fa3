stride: {options: {n: 1, quantile: 0}} # these responses have hardly three tokens outside the answer
