# Three-turn look-ups. Trees of 4 rollouts a problem on average, and 2 forks for each, are allocated uniformly, by the
# learned predictor, or by an oracle, beside GRPO with groups of 8, at equal generated tokens. The oracle is the current
# policy's success rate over 8 more continuations of every start and prefix. It is not scripted, and its tokens
# (`trace_tree/oracle_tokens`) are outside the budget. For GRPO the share of mixed groups is 1 - `tied_share`; for the
# trees `tied_share` is before forking. The warm-up's length was chosen for a middling success rate. Nothing else was tuned.

model: lab
environment: lookup

data:
  train: {generator: lookup, limit: 1100}
  eval:
    test: {generator: lookup, limit: 300}
  validation: 50

warmup:
  data: {generator: lookup, limit: 8000}
  steps: 280
  prompts_per_step: 32

train:
  max_generated_tokens: 100000
  prompts_per_step: 16
  group_size: 4
  minibatches: 2
  epochs: 2
  max_new_tokens: 64
  lr: 1.0e-4
  lora_rank: 0
  validate_every: 0
  kl_every: 0
  checkpoint_every: 20

evaluate:
  samples: 4

headroom: {problems: 0}

seeds: [0, 1, 2]

arms:
  grpo: {methods: [grpo], train: {group_size: 8}}
  uniform: {methods: [{trace_tree: {allocation: uniform}}]}
  learned: {methods: [trace_tree]}
  oracle: {methods: [{trace_tree: {allocation: oracle}}]}
