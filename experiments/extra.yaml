# Sums of three to five digits, which can be added in any order, a line for each step. GRPO, each half of ExTra, and
# both, for about four epochs at equal generated tokens. The warm-up's length was chosen, from three, so that some
# groups are nearly all wrong, and evaluation has five digits so that pass@16 starts below 1. Embeddings are hashed
# n-grams, and regeneration's share, start and spacing are scaled to this size. The warm-up includes the training
# problems, with worked answers, and none of the test set. No training option was tuned. A distinct solution is a
# distinct text with the right answer: its working is not checked.

model: lab

warmup:
  steps: 380
  prompts_per_step: 32
  data: {generator: routes, limit: 6000}

data:
  train: {generator: routes, limit: 148}
  eval:
    test: {generator: routes, limit: 100, options: {digits: [5]}}
  validation: 20

roles: {embedder: ngrams}

train:
  max_generated_tokens: 100000
  prompts_per_step: 32
  group_size: 8
  minibatches: 4
  epochs: 2
  max_new_tokens: 40
  lr: 1.0e-4
  lora_rank: 0
  validate_every: 0
  kl_every: 0
  checkpoint_every: 100

evaluate:
  samples: 16
  measures: [distinct]

report: {control: grpo, curves: [tied_share, entropy, extra/bonus_share, extra/regenerated_groups]}

headroom: {problems: 0}

seeds: [0, 1, 2]

arms:
  grpo: {methods: [grpo]}
  novelty: {methods: [{extra: {regenerate: 0}}]}
  regeneration: {methods: [{extra: {bonus: 0, regenerate: 8, warmup_steps: 2, spacing: 4}}]}
  extra: {methods: [{extra: {regenerate: 8, warmup_steps: 2, spacing: 4}}]}
