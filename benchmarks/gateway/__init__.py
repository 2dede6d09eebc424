"""The gateway beside the LiteLLM proxy, on the same streams."""
