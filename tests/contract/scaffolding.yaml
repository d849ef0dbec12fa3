# The model is barely warmed, so any digits count as its sub-answers. The starting model stands in as the judge.
scope_rl: {options: {template: "\n{questions}", pattern: '(?:\D*(\d)){{n}}', judge: reference, judge_tokens: 4, switch: 0.6}}
