"""Instance groups and what they are made from, as Compute Engine's REST API presents them.

`calls` routes a request. `networks`, `templates` and `managers` hold the rules, each as a function
from what was asked to what is saved. `members` folds what becomes of the instances, and
`reconciler` asks the scheduler for those that are missing. `catalogue` has what the fleet
provides, and `listing`, `filters` and `patterns` cut a list down to a page.
"""
