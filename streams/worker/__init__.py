"""The role that owns runs.

`pipeline` takes each record one way through the five `stages`, whose rules are in
`forewarn.serving.stages`. Beside that line stand `ownership` of partitions, their `recovery`, and
the loading of `bundles`.
"""
