"""Each family's keys, probe order and stop rule."""
