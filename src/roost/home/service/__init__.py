"""Has the system's service manager run a home's keeper, which brings the supervisor back after a reboot or a crash."""
