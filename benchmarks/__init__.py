"""Speed and quality, measured through the production code."""
