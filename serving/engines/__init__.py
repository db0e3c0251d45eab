"""Engines run a language model on tokens. They know nothing of runs or prompts.

These modules also load inside Triton, beside NumPy 1 and whatever TensorRT-LLM pins.
"""
