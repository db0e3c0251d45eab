"""Asking a model's servers: replicas, deadlines, retries and the load that they can bear."""
