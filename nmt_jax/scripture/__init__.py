"""The build job, which drafts books of scripture: an application of the public API.

`job` reads the job file. `prepare` selects and pairs rows, and needs no model. `build` trains by a `training_plan`,
translates with a `drafting.Drafter`, and writes each book through `books`.
"""
