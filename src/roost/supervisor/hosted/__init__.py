"""The supervisor's side of agents whose thinking is done by a program in their worker: terminal, acp and python."""
