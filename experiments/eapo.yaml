# Sums. The arm grpo is the prior, and also the baseline if a prior is free. eapo and replay start again from the base
# with that prior and as many tokens as it had; in replay the prior writes its half of each group whole. grpo_twice gets
# both budgets, so it is the control at equal cost. Curves show each arm's own steps, without the prior's. The task and
# the learning rate are the rollout_replay preset's, and nothing was tuned.

model: lab

warmup: {data: lab}

data:
  train: {generator: lab, limit: 1200, options: {families: [sum], tiers: [2, 3, 4]}}
  eval:
    test: {generator: lab, limit: 300, options: {families: [sum], tiers: [2, 3, 4]}}
  validation: 20

train:
  max_generated_tokens: 80000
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

report: {control: grpo_twice, curves: [accuracy, eapo/unguided_accuracy, eapo/injected_share]}

seeds: [0, 1, 2]

arms:
  grpo: {methods: [grpo]}
  grpo_twice: {methods: [grpo], train: {max_generated_tokens: 160000}}
  replay: {methods: [{eapo: {inject: responses}}], roles: {experience: grpo}}
  eapo: {methods: [eapo], roles: {experience: grpo}}
