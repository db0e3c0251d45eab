"""Fuzzes the readers of events, run files and OTLP with atheris: docs/reference/fuzzing.md."""
