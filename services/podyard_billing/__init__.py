"""Billing keeps the orgs, their users and their money."""
