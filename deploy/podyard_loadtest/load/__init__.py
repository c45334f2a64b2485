"""`podyard loadtest`: a yard of its own, driven and checked as its tenants would."""
