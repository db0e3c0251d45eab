"""What is said: events, the records that come out, run files, topics and limits."""
