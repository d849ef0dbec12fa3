# Sorting for 12 steps, then sums for 24, with no review, ReMind's default 2%, ReMind at 15%, and random review at 15%,
# at equal rollouts. The held-out sort set shows what was kept, and its checkpoint at step 12 what there was to keep.
# The order and the learning rate were chosen from one-seed runs of GRPO, for sums to erode sorting. At the usual 1e-4
# neither family clearly harmed the other. At this rate GRPO gains nothing on sums, so the harm is that of unstable
# training. 2% is 22 reviews in all. The larger share, with every solved problem admitted, was set so that the queue
# seldom empties, and both kinds of review fill about as many places. Over these three seeds GRPO loses only a little
# sorting, so review has little to save.

model: lab

warmup: {data: lab}

data:
  train: {generator: lab, limit: 620, options: {tiers: [3, 4]}}
  eval:
    sort: {generator: lab, limit: 100, options: {families: [sort], tiers: [3, 4]}}
    sum: {generator: lab, limit: 100, options: {families: [sum], tiers: [3, 4]}}
  validation: 20

train:
  steps: 36
  prompts_per_step: 32
  group_size: 8
  minibatches: 4
  epochs: 2
  max_new_tokens: 32
  lr: 3.0e-4
  lora_rank: 0
  validate_every: 0
  kl_every: 0
  checkpoint_every: 100
  keep_steps: [12]

evaluate:
  samples: 8

headroom: {problems: 0}

report: {control: grpo, curves: [turnover/mastered, turnover/retention, remind/queue, review/share]}

seeds: [0, 1, 2]

arms:
  grpo:
    methods:
      - &order {phases: {column: family, values: [sort, sum, sum]}}
      - &probe {turnover: {every: 12, problems: 48}}
  remind: {methods: [*order, *probe, remind]}
  more_remind: {methods: [*order, *probe, {remind: {every: 1, share: 0.15, admission: 1}}]}
  more_random: {methods: [*order, *probe, {random_review: {every: 1, share: 0.15}}]}
