# SmolVLM-256M-Instruct counts shapes: whether generated hints help it as a teacher (`hint_gain` for base), then four
# updates of GRPO and of PTD-PO, with their entropy. One seed and a few problems: it shows real updates, and no more.

model: HuggingFaceTB/SmolVLM-256M-Instruct

prompt:
  image_options: {do_image_splitting: false}

data:
  train: {generator: shapes, limit: 18, options: {size: 384, words: true}}
  eval:
    test: {generator: shapes, limit: 24, options: {size: 384, words: true}}
  validation: 2

train:
  steps: 4
  prompts_per_step: 4
  group_size: 8
  max_new_tokens: 12
  lr: 2.0e-4
  validate_every: 0
  kl_every: 0

evaluate:
  samples: 8
  greedy: false
  measures: [hint_gain]

headroom: {problems: 0}

arms:
  grpo: {methods: [grpo, kl]}
  ptd_po: {methods: [ptd_po]}
