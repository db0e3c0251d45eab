"""What Forewarn runs on."""
