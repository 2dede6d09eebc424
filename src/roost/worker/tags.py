"""Environment variables that mark a process as ours, wherever in the process tree it ends up."""

WORKER_TAG = "ROOST_WORKER"
JOB_TAG = "ROOST_JOB"
