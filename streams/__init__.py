"""The roles that read Kafka: worker, controller and recorder."""
