grpo: {changes: false} # the yardstick
