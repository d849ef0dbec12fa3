# The remind preset's training, in which lost problems are reviewed after 0, 4 or 8 steps. The result is in the counters
# under repair_window/delay_N. A run has only a few cases for each delay, so it shows the measurement and settles nothing.
# The delays and the patience were set to fit in 36 steps.

model: lab

warmup: {data: lab}

data:
  train: {generator: lab, limit: 620, options: {tiers: [3, 4]}}
  eval:
    sort: {generator: lab, limit: 100, options: {families: [sort], tiers: [3, 4]}}
    sum: {generator: lab, limit: 100, options: {families: [sum], tiers: [3, 4]}}
  validation: 20

train:
  steps: 36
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

report: {curves: [repair_window/lost, review/share]}

seeds: [0, 1, 2]

arms:
  repair_window:
    methods:
      - phases: {column: family, values: [sort, sum, sum]}
      - repair_window: {every: 4, problems: 192, delays: [0, 4, 8], patience: 5, share: 0.5}
