"""Environment variables that mark a process as ours, wherever in the process tree it ends up."""

WORKER_TAG = "ROOST_WORKER"
JOB_TAG = "ROOST_JOB"
SOCKET_VARIABLE = "ROOST_AGENT_SOCKET"  # in a terminal: the worker's own socket, for hooks and reports
