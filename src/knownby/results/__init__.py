"""One frozen dataclass for each command's result. `serialization` maps them to their JSON.

Times are ISO 8601 text in UTC, and an undefined score is NaN.
"""
