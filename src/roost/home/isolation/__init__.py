"""What an isolated agent can see and write of the host."""
