"""Where work goes: hosts over time, and the choice among them. Nothing here knows of the queue."""
