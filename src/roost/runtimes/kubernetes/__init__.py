"""The `kubernetes` runtime: a pod for each awake agent and a volume for each agent, through the API server."""
