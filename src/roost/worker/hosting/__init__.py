"""Code shared by the kinds of agent that host a program: terminal, ACP and Python."""
