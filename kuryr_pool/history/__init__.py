"""Who had which port: what the leader has in memory, what is stored in pages, and the search through both."""
