"""Where workers run, and the supervisor's end of the link to one."""
