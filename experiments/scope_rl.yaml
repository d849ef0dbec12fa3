# Sums of five and seven digits, a running total at a time. GRPO, each stage of SCOPE-RL alone, and one after the other, at
# equal generated tokens, those of replaced groups included. Evaluation has no sub-questions. The judge is scripted: a rule
# that knows the true totals, never fails and costs no tokens. The warm-up shows sub-questions, repeated steps and corrected
# ones. It is short, so most groups are weak, and even a right answer often has a wrong total on the way. It was the first
# of two that were tried, which left the model alike. No training option was tuned.

model: lab

warmup:
  steps: 800
  data: {generator: lab, options: {families: [sum], scratchpad: 1.0, scaffolded: 0.25, detours: 0.15}}

data:
  train: {generator: lab, limit: 2000, options: {families: [sum], tiers: [3, 4]}}
  eval:
    test: {generator: lab, limit: 200, options: {families: [sum], tiers: [3, 4]}}
  validation: 0

train:
  max_generated_tokens: 120000
  prompts_per_step: 32
  group_size: 8
  minibatches: 4
  epochs: 2
  max_new_tokens: 40
  lr: 1.0e-4
  lora_rank: 0
  validate_every: 0
  kl_every: 0
  checkpoint_every: 20

evaluate:
  samples: 8
  greedy: false
  measures:
    - "rlvrlab.methods.scaffolding.lab_judge:ScriptedStepQuality"

headroom: {problems: 0}

report:
  control: grpo
  curves: [tied_share, scope_rl/untied_share, scope_rl/scaffolded_share, scope_rl/right_prefix, scope_rl/useful_share]

seeds: [0, 1, 2]

arms:
  grpo: {methods: [grpo]}
  stage_1: # the n-th sub-answer is the scratchpad's n-th number
    methods: [{scope_rl: {template: "\n{questions}", pattern: '<think>(?:(\d+)[ <]){{n}}'}}]
  stage_2_scripted:
    methods:
      - "rlvrlab.methods.scaffolding.lab_judge:ScriptedScopeRl": {switch: 0}
  both_scripted:
    methods:
      - "rlvrlab.methods.scaffolding.lab_judge:ScriptedScopeRl":
          {template: "\n{questions}", pattern: '<think>(?:(\d+)[ <]){{n}}'}
