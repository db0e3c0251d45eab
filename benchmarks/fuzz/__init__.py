"""Fuzzes the readers of events, run files and OTLP with atheris. docs/fuzzing.md has more."""
