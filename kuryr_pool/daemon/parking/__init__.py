"""The background work that keeps each port plugged, clean and ready for ADD."""
