# PAIR beside RLOO, which finishes everything, and a control that finishes each rollout with chance 0.5, at equal
# generated tokens and one update a batch. The lab's responses are short, so the prefix is 4 tokens. The learning rate
# was tried on RLOO alone, and not tuned. The `designs` measures replay each way of stopping early on every model's
# finished test groups, exactly, for the gradient of the output layer.

model: lab

data:
  train: {generator: lab, limit: 2200}
  eval:
    test: {generator: lab, limit: 400}
  validation: 0

train:
  max_generated_tokens: 250000
  prompts_per_step: 32
  group_size: 8
  max_new_tokens: 32
  lr: 2.0e-4
  lora_rank: 0
  validate_every: 0
  kl_every: 0
  checkpoint_every: 50

evaluate:
  samples: 8
  greedy: false
  measures: [{pair_designs: {prefix: 4}}]

headroom: {problems: 0}

seeds: [0, 1, 2]

arms:
  rloo: {methods: [rloo]}
  uniform: {methods: [{pair: {prefix: 4, design: uniform}}]}
  pair: {methods: [{pair: {prefix: 4}}]}
