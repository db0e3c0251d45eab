"""The roles' names. With the topics' prefix they name the consumer groups."""

GATEWAY = "gateway"
WORKER = "worker"
CONTROLLER = "controller"
RECORDER = "recorder"
ROLES = (GATEWAY, WORKER, CONTROLLER, RECORDER)
WEBHOOKS = "webhooks"
"""They run beside a controller, with a group for each endpoint."""
