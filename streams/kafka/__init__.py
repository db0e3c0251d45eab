"""Brokers and the confluent-kafka clients that every role uses."""
