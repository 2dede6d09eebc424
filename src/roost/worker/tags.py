"""Environment variables that mark a process as ours, wherever in the process tree it ends up."""

WORKER_TAG = "ROOST_WORKER"
TENANT_TAG = "ROOST_TENANT"  # in the shared worker, for one agent's
JOB_TAG = "ROOST_JOB"
PLAN_TAG = "ROOST_PLAN"  # set in isolation, to the fingerprint of what the worker can see
SESSIONS_VARIABLE = "ROOST_SESSIONS"  # where tags are not enough: the file in which a worker lists its sessions
SOCKET_VARIABLE = "ROOST_AGENT_SOCKET"  # in a terminal: the worker's own socket, for hooks and reports
