"""The `kubernetes` runtime: a pod and a volume for each agent."""
