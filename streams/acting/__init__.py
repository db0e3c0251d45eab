"""What is done about an alarm: each fleet's policy, its rules, and the controller."""
