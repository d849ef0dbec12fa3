# The acpo preset with 2 updates a batch. Only the second has ratios, so the learning rate is higher, for clips to act
# at all. It was chosen from one-seed trials of DAPO alone, as the middle one of three: at 3e-4 DAPO hardly clipped, and
# at 1e-3 it learned much less. It learned most at 3e-4, so dapo_slow has that rate. Nothing of ACPO's was tuned.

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
  minibatches: 2
  epochs: 1
  max_new_tokens: 32
  lr: 6.0e-4
  lora_rank: 0
  validate_every: 0
  kl_every: 0
  checkpoint_every: 100

evaluate:
  samples: 8

headroom: {problems: 0}

report:
  control: dapo
  curves: ["ratio_bins/spread_*", "ratio_bins/clip_share_*"]

seeds: [0, 1, 2]

arms:
  dapo: {methods: [dapo, ratio_bins]}
  cispo: {methods: [{cispo: {clip_high: 0.28}}, ratio_bins]}
  fixed_range: {methods: [{acpo: {alpha: 0}}]}
  acpo: {methods: [acpo]}
  dapo_slow: {methods: [dapo, ratio_bins], train: {lr: 3.0e-4}}
