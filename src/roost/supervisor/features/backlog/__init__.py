"""Setting a repository up, and handing it a file of tasks."""
