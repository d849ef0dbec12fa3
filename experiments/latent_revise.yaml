# Sums of seven digits, of which about a fifth of groups fail whole, mostly by bad luck and not for being out of reach,
# which favours plain resampling. Most failed prefixes already hold a wrong total, so a recovered response is usually
# right by errors that cancel. The warm-up always shows a scratchpad, since a direct answer has no reasoning to revise.
# Each arm puts one recovered response in a failed group: after gradient revision, after revision in random directions,
# or after none. Revision generates nothing, so the arms are matched in compute, not in generated tokens: counting a
# backward pass to the inputs as one forward pass, one trial put revising and 8 samples level with 56 plain samples, and
# 16 such steps with 18 of GRPO's. The cue is the lab's own. Nothing was tuned: in trials, no step size tried recovered
# more groups than plain resampling, and the default was kept.

model: lab

warmup:
  steps: 800
  data: {generator: lab, options: {families: [sum], scratchpad: 1.0}}

data:
  train: {generator: lab, limit: 1200, options: {families: [sum], tiers: [4]}}
  eval:
    test: {generator: lab, limit: 200, options: {families: [sum], tiers: [4]}}
  validation: 20

train:
  steps: 16
  prompts_per_step: 32
  group_size: 8
  minibatches: 4
  epochs: 2
  max_new_tokens: 32
  lr: 1.0e-4
  lora_rank: 0
  validate_every: 0
  kl_every: 0
  checkpoint_every: 100

evaluate:
  samples: 8

headroom: {problems: 0}

report: {control: resample, curves: [tied_share, latent_revise/recovery_rate]}

seeds: [0, 1, 2]

arms:
  grpo: {methods: [grpo], train: {steps: 18}}
  resample: {methods: [{latent_revise: {gamma: 0, samples: 56}}]}
  random: {methods: [{latent_revise: {cue: "</think>Answer: ", direction: random}}]}
  latent_revise: {methods: [{latent_revise: {cue: "</think>Answer: "}}]}
