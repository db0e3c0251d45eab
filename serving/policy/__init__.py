"""What a fleet's owner has chosen: its mode, its actions and its rules."""
