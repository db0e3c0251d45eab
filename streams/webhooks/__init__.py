"""Posts interventions to the endpoints that users name."""
