"""The role that turns texts into vectors."""

EMBEDDER = "embedder"
DEFAULT_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
NGRAMS = "ngrams"  # the embedder that needs no model
BUILT_IN = "built_in.json"  # in the folder that stands for it in the graph
