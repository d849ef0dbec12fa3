# The lab's tiny vision-language model counts drawn shapes: GRPO with the encoder frozen, three seeds.
# Counts run from 1 to 5 and are about equally common, so a model that ignored the image would score about 0.2.

model: lab
lab: {vision: true}

data:
  train: {generator: shapes, limit: 2200}
  eval:
    test: {generator: shapes, limit: 400}
  validation: 200

train:
  max_generated_tokens: 250000
  prompts_per_step: 64
  group_size: 8
  minibatches: 4
  epochs: 2
  max_new_tokens: 16
  lr: 1.0e-4
  lora_rank: 0
  validate_every: 10
  kl_every: 10
  checkpoint_every: 20

evaluate:
  samples: 8

headroom: {problems: 200}

seeds: [0, 1, 2]

arms:
  grpo: {methods: [grpo]}
