"""A simulated fleet, sent through the real pipeline."""
