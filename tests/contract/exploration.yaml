oc_grpo: {options: {template: " Hint: {hint}"}}
pair: {options: {prefix: 3}}
