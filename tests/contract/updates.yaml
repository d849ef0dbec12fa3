hidden_align: {builds_on: dapo}
