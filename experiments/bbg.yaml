# Sums and sorting, from tier 2, which is mostly solved, to tier 5, which is never: GRPO, weighted REINFORCE, the same
# with the gate, and the gate for groups with no success alone, at equal generated tokens. Read pass@k, up to 64, and
# the problems gained and lost. Most of the gate's weight falls on tier 5, where it can only lower wrong answers. The
# last two arms were added after seeing the others, and train without that tier. GRPO loses no pass@64 here, so there is
# no overtraining for the gate to prevent. The learning rate is the baselines preset's, and nothing was tuned.

model: lab

warmup: {data: lab}

data:
  train: {generator: lab, limit: 1200, options: {tiers: [2, 3, 4, 5]}}
  eval:
    test: {generator: lab, limit: 96, options: {tiers: [2, 3, 4, 5]}}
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
  samples: 64

headroom: {problems: 0}

report: {curves: [bbg/kept_share, bbg/zero_success_weight]}

seeds: [0, 1, 2]

arms:
  grpo: {methods: [grpo]}
  ungated: {methods: [w_reinforce]}
  bbg: {methods: [bbg]}
  zero_only: {methods: [{bbg: {zero_success_only: true}}]}
  grpo_reachable:
    methods: [grpo]
    data: &reachable {train: {generator: lab, limit: 1200, options: {tiers: [2, 3, 4]}}}
  bbg_reachable: {methods: [bbg], data: *reachable}
