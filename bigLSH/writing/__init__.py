"""Writing an index: building, changing and compacting it."""
