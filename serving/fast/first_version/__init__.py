"""Opens the bundles of version 1, which were calibrated with fixed findings above their weights.

Nothing trains these. `forewarn.serving.checks` and `.dangerous` do the findings' job for the rest.
"""
