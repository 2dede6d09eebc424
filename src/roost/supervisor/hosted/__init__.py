"""The supervisor's side of hosted agents, whose program runs in their worker: terminal, ACP and Python agents."""
