# Sums, directly or with a scratchpad, under DAPO, Hidden-Align, and Hidden-Align at 100 times its weight, at equal
# generated tokens. A cosine between prompts that rises with the one within them shows collapse. Nothing was tuned.

model: lab

warmup: {data: lab}

data:
  train: {generator: lab, limit: 1200, options: {families: [sum], tiers: [2, 3, 4]}}
  eval:
    test: {generator: lab, limit: 300, options: {families: [sum], tiers: [2, 3, 4]}}
  validation: 20

train:
  max_generated_tokens: 120000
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
  measures: [anchor_cosines]

headroom: {problems: 0}

seeds: [0, 1, 2]

arms:
  dapo: {methods: [dapo]}
  hidden_align: {methods: [hidden_align]}
  strong: {methods: [{hidden_align: {weight: 1.0}}]}
