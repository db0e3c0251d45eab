"""Triton for the judge: on a CPU for trials and tests, and the image for a GPU."""
