"""`forewarn doctor`: tries out what the settings name."""
