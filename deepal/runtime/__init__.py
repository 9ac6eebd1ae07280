"""What any part may need: devices, seeds, progress, atomic files, extras and ranks."""
