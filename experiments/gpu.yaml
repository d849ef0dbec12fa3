# GRPO on GSM8K for a 1.5B model on one GPU, sampled by vLLM and evaluated on GSM8K and MATH-500. It has not been run:
# its settings are common ones and are not tuned. docs/gpu.md says what to lower for a smaller card.

model: Qwen/Qwen2.5-1.5B-Instruct
engine: vllm

data:
  train: {hub: openai/gsm8k, config: main}
  eval:
    gsm8k: {hub: openai/gsm8k, config: main}
    math500: {hub: HuggingFaceH4/MATH-500}
  validation: 200

prompt:
  template: "{prompt}\n\nReason step by step, and put your final answer in \\boxed{}."

train:
  steps: 200
  prompts_per_step: 32
  group_size: 8
  max_new_tokens: 1024
  lr: 2.0e-5 # to train every weight: lr 1.0e-6 and lora_rank 0
  lora_rank: 32
  warmup_steps: 5
  validate_every: 20
  checkpoint_every: 10
  keep_steps: [50, 100]

evaluate:
  samples: 4
  max_new_tokens: 2048

runtime:
  activation_checkpointing: true
  vllm: {max_model_len: 4096}

seeds: [0]

arms:
  grpo: {methods: [grpo]}
