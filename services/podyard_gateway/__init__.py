"""The gateway is tenants' way to files and logs, and the yard's HTTP server."""
