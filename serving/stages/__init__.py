"""The stages that a worker, its rebuild, `forewarn audit` and evaluation share.

    decode -> order -> detect -> decide

They have no clock and no socket, and only `detect` waits, for the auditor. `run` has the state
that they keep, and `tasks` what passes between them. A worker adds the fifth stage, `emit`.
"""
