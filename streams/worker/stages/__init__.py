"""decode -> order -> detect -> decide -> emit, for a partition's records."""
