reference_stats: {changes: false} # it only logs
