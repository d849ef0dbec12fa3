bv_blend: {options: {clusters: 2}, arm: {roles: {embedder: ngrams}}}
# Prompts must come back, and groups fail.
extra:
  options: {warmup_steps: 0, boundary: "", spacing: 2}
  arm: {roles: {embedder: ngrams}, train: {prompts_per_step: 16, temperature: 1.5}}
