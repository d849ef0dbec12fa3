# Sums under GRPO, uniform replay with no age limit, and prioritised replay of recent rollouts, at equal generated
# tokens. Tokens trained is the update's cost. The learning rate is the baselines preset's, and nothing was tuned.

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

headroom: {problems: 0}

seeds: [0, 1, 2]

arms:
  grpo: {methods: [grpo]}
  unbounded: {methods: [{rollout_replay: {max_age: null, priority: 0}}]}
  rollout_replay: {methods: [rollout_replay]}
