"""The supervisor: the one process that decides what runs and records what happened.

`app.py` builds it. To follow a message, read `fleet/inbox.py`, which accepts it, then `turns/scheduler.py`,
`turns/runner.py` and `log/endings.py`.
"""
