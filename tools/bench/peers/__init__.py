"""Other libraries, each with the settings that are swept to find its best."""
