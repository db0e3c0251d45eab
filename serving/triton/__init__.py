"""Our Triton model: its repository, the code that Triton runs, and its client."""
