"""Hosts a program that speaks the Agent Client Protocol (ACP)."""
