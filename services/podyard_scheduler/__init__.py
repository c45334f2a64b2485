"""The scheduler decides who gets which devices and when, and how each attempt ended."""
