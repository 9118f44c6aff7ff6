"""The calls of the API. Each gives a Job, which is then run blocking or awaited."""
