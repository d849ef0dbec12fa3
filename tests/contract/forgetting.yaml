# A barely warmed model loses no problem in three steps. Tests of its own script that.
repair_window: {options: {every: 1, problems: 4, samples: 2}, changes: null}
remind: {options: {every: 1, share: 0.5, admission: 1}}
random_review: {options: {every: 1, share: 0.5}}
turnover: {options: {every: 1, problems: 4, samples: 2}, changes: false} # it only measures
bbg: {builds_on: w_reinforce}
phases: {options: {column: hint, values: [1, [2, 3]]}}
