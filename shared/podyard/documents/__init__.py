"""What finance gets: a statement as CSV or FOCUS, and an invoice as a page."""
