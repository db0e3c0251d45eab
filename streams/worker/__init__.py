"""The role that owns runs.

A record goes `agent` (Faust) -> `partition` -> `ordering` (the fold) -> `scheduler` (the audit),
and `progress` decides when it may be acknowledged. `rebuild` restores a partition's runs, from
the log and the `checkpoints` that `carrying` writes.
`lineup` follows promotions, and `shelf` holds the bundles.
"""
