# Sums and sorting with 8 updates a batch, at equal generated tokens: GRPO, a uniform mask, and CPPO with a move measured
# at the sampled token and over the top 20. clip_share is each arm's masked share. At the baselines preset's learning
# rate, a one-seed trial of CPPO masked hardly any token for its prefix. So the rate is three times that, the first of
# three at which GRPO's mean prefix drift came near delta. GRPO learned less there, so grpo_slow keeps the lower rate.
# Nothing of CPPO's was tuned. GRPO also differs from the masks in averaging within responses first.

model: lab

warmup: {data: lab}

data:
  train: {generator: lab, limit: 1200, options: {tiers: [3, 4]}}
  eval:
    test: {generator: lab, limit: 300, options: {tiers: [3, 4]}}
  validation: 20

train:
  max_generated_tokens: 100000
  prompts_per_step: 32
  group_size: 8
  minibatches: 4
  epochs: 2
  max_new_tokens: 32
  lr: 3.0e-4
  lora_rank: 0
  validate_every: 0
  kl_every: 0
  checkpoint_every: 100

evaluate:
  samples: 8

headroom: {problems: 0}

report:
  control: grpo
  curves: [reward, "prefix_drift/*", clip_share, cppo/masked_by_prefix_share]

seeds: [0, 1, 2]

arms:
  grpo: {methods: [grpo, prefix_drift]}
  uniform: {methods: [{cppo: {w_min: 1, budget: 1}}]}
  cppo: {methods: [cppo]}
  top_20: {methods: [{cppo: {top_k: 20}}]}
  grpo_slow: {methods: [grpo, prefix_drift], train: {lr: 1.0e-4}}
