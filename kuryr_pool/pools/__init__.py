"""The pools. A node's `book` and its parts are pure; the workers around them do the I/O and tell it what happened."""
