"""How a yard is set up, started, supervised and stopped."""
