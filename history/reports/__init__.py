"""The SQL of the named reports. It reads the public views alone, so that analysts can adapt it.

A column that ends in `_sums` holds sums over groups, of which `training.drift.share` makes an
interval.
"""
