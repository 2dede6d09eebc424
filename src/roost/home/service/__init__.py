"""Has systemd or launchd run a home's launcher, which brings the supervisor back after a reboot or a crash."""
