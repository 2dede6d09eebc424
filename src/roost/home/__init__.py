"""The home directory: its layout, its config file, its lock, and starting the supervisor that holds it."""
