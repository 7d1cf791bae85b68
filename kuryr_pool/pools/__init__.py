"""The pools. `record`, `sizing`, `pool`, `book` and `tidying` are pure; the rest does the I/O around them."""
