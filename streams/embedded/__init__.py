"""The embedded broker: one node that speaks Kafka's protocol on loopback, and stores in SQLite."""
