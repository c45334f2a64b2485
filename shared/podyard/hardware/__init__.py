"""What a fleet is made of, and the names by which jobs ask for it."""
