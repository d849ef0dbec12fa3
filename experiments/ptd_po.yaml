# The lab's vision-language model counts shapes under GRPO with the same KL term, PTD-PO at both of its published weights,
# and a control whose teacher's hint names every row. A real hint names the rows that hold the shapes, and `hint_gain` for
# base says how much that helps the teacher. Equal generated tokens. The hints are generated, and nothing was tuned.

model: lab
lab: {vision: true}

data:
  train: {generator: shapes, limit: 1200}
  eval:
    test: {generator: shapes, limit: 300}
  validation: 20

train:
  max_generated_tokens: 100000
  prompts_per_step: 64
  group_size: 8
  minibatches: 4
  epochs: 2
  max_new_tokens: 16
  lr: 1.0e-4
  lora_rank: 0
  validate_every: 0
  kl_every: 0
  checkpoint_every: 100

evaluate:
  samples: 8
  measures: [{hint_gain: {template: " Hint: {hint}"}}]

headroom: {problems: 0}

seeds: [0, 1, 2]

arms:
  grpo: {methods: [grpo, kl]}
  ptd_po: {methods: [{ptd_po: {template: " Hint: {hint}"}}]}
  strong: {methods: [{ptd_po: {template: " Hint: {hint}", weight: 0.5}}]}
  strong_empty_hint: {methods: [{ptd_po: {template: " Hint: {hint}", weight: 0.5, column: empty_hint}}]}
