"""Runs messages. The scheduler picks a chat's next message, and the runner takes it through one turn."""
