"""HTTP: events in, history and health out."""
