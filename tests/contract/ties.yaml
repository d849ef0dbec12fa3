bv_blend: {options: {clusters: 2}, arm: {roles: {embedder: ngrams}}}
extra: {options: {warmup_steps: 0, boundary: "", spacing: 2}, arm: {roles: {embedder: ngrams}}}
