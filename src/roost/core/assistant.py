"""The personal assistant that a command means when it is given no agent's name."""

ASSISTANT = "assistant"
ASSISTANT_BLUEPRINT = "roost/assistant"
