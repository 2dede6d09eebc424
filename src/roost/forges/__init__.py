"""Clients for the forges that hold pull requests and issues: GitHub, and Gitea or Forgejo."""
