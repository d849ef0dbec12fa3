# Sums of seven digits, after a warm-up so short that about one response in twenty is right and most groups are all wrong.
# GRPO, a fixed weight of 0.5 on the history, and BV-Blend, at equal generated tokens. The warm-up's length was chosen, from
# three, for that starting accuracy. No training option was tuned. Prompts differ only in their digits, so the clusters, of
# hashed n-grams, are much alike: this tests the blend, and not the clustering. Under GRPO, the share of groups with an
# advantage is 1 - tied_share.

model: lab

warmup:
  steps: 100
  data: {generator: lab, options: {families: [sum]}}

data:
  train: {generator: lab, limit: 1200, options: {families: [sum], tiers: [4]}}
  eval:
    test: {generator: lab, limit: 300, options: {families: [sum], tiers: [4]}}
  validation: 20

roles: {embedder: ngrams}

train:
  max_generated_tokens: 100000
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

report: {control: grpo, curves: [tied_share, "bv_blend/nonzero_share*", bv_blend/weight]}

headroom: {problems: 0}

seeds: [0, 1, 2]

arms:
  grpo: {methods: [grpo]}
  fixed: {methods: [{bv_blend: {weight: 0.5}}]}
  bv_blend: {methods: [bv_blend]}
