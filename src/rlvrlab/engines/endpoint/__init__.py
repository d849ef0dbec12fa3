"""A model behind an OpenAI-compatible server. It only generates, and needs no torch."""
