"""Signal from groups that are all right or all wrong."""

METHODS = {
    "bv_blend": "bv_blend:BvBlend",
    "extra": "extra:Extra",
}
MEASURES = {"distinct": "distinct:Distinct"}
