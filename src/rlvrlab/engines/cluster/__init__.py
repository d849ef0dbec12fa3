"""The model service on Ray's workers, with its updates sharded by FSDP2."""
