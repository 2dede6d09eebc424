"""Turns the fields that a person gave into an agent's resolved spec, using the config, blueprints and secrets."""
