"""Capacity says what exists: the fleet, its workers, and which hosts are out of service."""
