"""The build job, which drafts books of scripture: an application of the public API.

`job` reads a job file, and `discovery` makes one from two projects. `prepare` selects, pairs and `checks` rows, and
needs no model. `build` trains on a `split` by a `training_plan`, drafts in the team's `house_style`, writes each book
through `books`, and judges it in a `review`.
"""
