"""Every struct that crosses the bus."""
