"""kuryr.conf: each option is declared once, as a field of a frozen section."""
