"""Blueprints: reading, fetching, checking, storing and rendering them. None of their code is run here."""
