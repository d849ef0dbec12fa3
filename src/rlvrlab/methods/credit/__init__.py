"""Which of a response's tokens earned its reward."""

METHODS = {
    "stride": "stride:Stride",
    "grail": "grail:Grail",
}
