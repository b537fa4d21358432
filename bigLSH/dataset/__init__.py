"""An index's rows, whatever hashes them: points, ids and deletions, for reader and writer alike."""
