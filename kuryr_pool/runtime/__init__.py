"""What both long-running programs are built from: queues, servers, start-up and shutdown."""
