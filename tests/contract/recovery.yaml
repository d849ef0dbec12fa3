# Three small steps leave the prior very near the policy.
eapo: {options: {tau: 0.001}, arm: {roles: {experience: rloo}}}
latent_revise: {options: {cue: "</think>Answer: ", max_prefix: 1, gamma: 0.01, samples: 32}} # a gentle one, which recovers
