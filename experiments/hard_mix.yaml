# Thirteen recipes beside GRPO on one hard mix of sums and sorting, at equal generated tokens, which last GRPO three
# epochs. Half of the problems are of tier 4, and a quarter of tier 5, which the model has never seen. The warm-up shows
# hints and sub-questions. Training options are the baselines preset's, at half its batch, which favours GRPO. Nothing
# was tuned for any method, and this is the only mix that was tried: options differ from the defaults where the lab's
# format, or so short a run, requires it. grpo_half is eapo's prior, and eapo has the other half of the budget. scope_rl
# is its first stage. pair allows one epoch a batch, so it has twice the rate. Embeddings are hashed n-grams. Equal
# generated tokens are not equal compute: acpo, latent_revise and pair also score many tokens, and bv_blend and
# rollout_replay train on twice as many as GRPO.

model: lab

warmup:
  data: {generator: lab, options: {scaffolded: 0.15}}

data:
  train: {generator: lab, limit: 400, options: {tiers: [3, 4, 4, 5]}}
  eval:
    test: {generator: lab, limit: 320, options: {tiers: [3, 4, 4, 5]}}
  validation: 0

roles: {embedder: ngrams}

train:
  max_generated_tokens: 140000
  prompts_per_step: 32
  group_size: 8
  minibatches: 4
  epochs: 2
  max_new_tokens: 40
  lr: 1.0e-4
  lora_rank: 0
  validate_every: 0
  kl_every: 0
  checkpoint_every: 100

evaluate: {samples: 8, greedy: false}

headroom: {problems: 0}

report: {control: grpo}

seeds: [0, 1, 2]

arms:
  grpo: {methods: [grpo]}
  dapo: {methods: [dapo]}
  oc_grpo: {methods: [{oc_grpo: {column: steps, template: " Hint: {hint}"}}]}
  pair: {methods: [{pair: {prefix: 4}}], train: {epochs: 1, lr: 2.0e-4}}
  rollout_replay: {methods: [rollout_replay]}
  scope_rl:
    methods: [{scope_rl: {template: "\n{questions}", pattern: '<think>(?:(\d+)[ <]){{n}}'}}]
  eapo: {methods: [eapo], roles: {experience: grpo_half}, train: {max_generated_tokens: 70000}}
  latent_revise: {methods: [{latent_revise: {cue: "</think>Answer: "}}]}
  extra: {methods: [{extra: {regenerate: 4, warmup_steps: 2, boundary: "", spacing: 4}}]}
  bv_blend: {methods: [bv_blend]}
  bbg: {methods: [bbg]}
  acpo: {methods: [acpo]}
  cppo: {methods: [cppo]}
  remind: {methods: [remind]}
  grpo_half: {methods: [grpo], train: {max_generated_tokens: 70000}}
