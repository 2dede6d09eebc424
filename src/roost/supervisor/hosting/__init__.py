"""The supervisor's side of agents whose thinking is done by a program in their worker: the terminal and acp kinds."""
