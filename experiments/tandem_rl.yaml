# Tandem RL beside solo GRPO on sums of five and seven digits, always with a scratchpad, at equal generated tokens, the
# junior's included. The junior is the starting model, and handoffs are at spaces, as the lab has no blank lines. The
# training options came from six trial runs of GRPO on training problems, which favours GRPO.

model: lab
warmup: {data: {generator: lab, options: {families: [sum], scratchpad: 1.0}}}

data:
  train: {generator: lab, limit: 2000, options: {families: [sum], tiers: [3, 4]}}
  eval:
    test: {generator: lab, limit: 300, options: {families: [sum], tiers: [3, 4]}}
  validation: 0

train:
  max_generated_tokens: 300000
  prompts_per_step: 64
  group_size: 8
  minibatches: 2
  max_new_tokens: 32
  temperature: 0.6
  lr: 3.0e-4
  schedule: linear
  lora_rank: 0
  validate_every: 0
  kl_every: 0
  checkpoint_every: 50

evaluate:
  samples: 8
  greedy: false
  measures: [solo, {handoff: {separator: " "}}, drift, legibility]

headroom: {problems: 0}

seeds: [0, 1, 2]

arms:
  grpo: {methods: [grpo]}
  tandem_rl: {methods: [tandem_rl]}
