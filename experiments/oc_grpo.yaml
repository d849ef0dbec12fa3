# Sorting nine digits, after a warm-up whose unhinted steps are wrong half the time, so that the model almost never succeeds
# without a hint. (Sums would not do: slips cancel.) Plain GRPO, guided groups with no correction, and both corrections,
# at equal generated tokens, failed attempts with hints included. Evaluation has no hints. The task was chosen, from five,
# as the one on which hints rescue failed groups. No training option was tuned.

model: lab

warmup:
  steps: 800
  data: {generator: lab, options: {families: [sort], scratchpad: 1.0, slip: 0.5}}

data:
  train: {generator: lab, limit: 600, options: {families: [sort], tiers: [4]}}
  eval:
    test: {generator: lab, limit: 200, options: {families: [sort], tiers: [4]}}
  validation: 20

train:
  max_generated_tokens: 120000
  prompts_per_step: 16
  group_size: 16
  minibatches: 4
  epochs: 2
  max_new_tokens: 32
  lr: 1.0e-4
  lora_rank: 0
  validate_every: 0
  kl_every: 0
  checkpoint_every: 20

evaluate:
  samples: 8

headroom: {problems: 0}

seeds: [0, 1, 2]

arms:
  grpo: {methods: [grpo]}
  uncorrected: {methods: [{oc_grpo: {column: steps, template: " Hint: {hint}", correction: none}}]}
  oc_grpo: {methods: [{oc_grpo: {column: steps, template: " Hint: {hint}"}}]}
  exact: {methods: [{oc_grpo: {column: steps, template: " Hint: {hint}", correction: exact}}]}
