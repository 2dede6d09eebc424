"""Chat services and notifiers. They know nothing of agents or the store: only what `protocol` says."""
