"""The controller, which answers each alarm with a decision by its fleet's policy."""
