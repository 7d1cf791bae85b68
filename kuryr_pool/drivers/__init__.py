"""What kuryr.conf selects by name. `contracts` says what a driver must do; entry points list them."""
