"""Signal from groups that are all right or all wrong."""

METHODS: dict[str, str] = {}
