"""Long and wide tables: find the header, read the columns, give them roles, fill the array."""
