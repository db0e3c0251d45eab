"""From spans in any order to a run's steps, as part of a partition's order stage.

A `trace` holds its spans, and passes on the `fragments` of steps that they show. The run's
`transcript`, which may be in another partition since several traces can share a run, merges those
and writes them to the log as steps without a number.
"""
