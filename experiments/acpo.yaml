# Sums and sorting with 16 updates a batch, at equal generated tokens: DAPO, CISPO with its cap at DAPO's 1.28 so that it
# acts, ACPO's loss with a fixed range, and ACPO. The learning rate is the baselines preset's. In one-seed trials of DAPO
# alone it clipped a visible share of tokens, and learned more than at 3e-4. Nothing of ACPO's was tuned. Only
# fixed_range isolates its ranges: DAPO also filters tied groups, penalises length and averages over tokens.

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
  minibatches: 8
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

report:
  control: dapo
  curves: ["ratio_bins/spread_*", "ratio_bins/clip_share_*"]

seeds: [0, 1, 2]

arms:
  dapo: {methods: [dapo, ratio_bins]}
  cispo: {methods: [{cispo: {clip_high: 0.28}}, ratio_bins]}
  fixed_range: {methods: [{acpo: {alpha: 0}}]}
  acpo: {methods: [acpo]}
