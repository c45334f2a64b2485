"""A seeded fault simulator: the production cores, replicas and stores, in a world that breaks.

The bus, the clocks and the workers' machines are made up. One seed gives one run, always the same.
"""
