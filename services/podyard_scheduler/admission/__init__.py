"""May a job run yet? Its dependencies, its array's turn, its quotas, and its org's credit."""
