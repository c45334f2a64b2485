"""The connection, the journal, the one loop that drives every core, and files."""
