"""Clients of chat services, and notifiers. They know only the types in `protocol`, not agents or the store."""
