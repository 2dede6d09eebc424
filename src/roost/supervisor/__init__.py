"""The part that thinks and remembers: agents, inboxes, turns, requests and recovery."""
