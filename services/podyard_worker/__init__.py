"""A worker resets and attests its hosts, runs attempts on them, and signs their certificates."""
