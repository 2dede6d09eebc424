"""The life of a message: accepted, claimed, held up, followed up, cancelled and ended."""
