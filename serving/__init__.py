"""Prefix in, verdict out: auditors, alarm rules and bundles. Nothing here knows Kafka."""
