"""Operations on the fleet: creating and changing agents, accepting messages, deciding requests, reporting state."""
