"""The calls of the API. Each gives a Work, which is then run blocking or awaited."""
