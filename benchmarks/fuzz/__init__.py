"""Fuzzes the readers of events, run files and OTLP with atheris."""
