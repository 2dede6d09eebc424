"""From the fields that a person gave to the resolved spec of an agent, and the config and secrets behind it."""
