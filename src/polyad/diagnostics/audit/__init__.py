"""Whether conclusions survive the arbitrary choices in the data."""
