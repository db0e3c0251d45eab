"""The built-in checks: plain signs that a run is failing, which need no training."""
