"""The merges, trials and renewals that changes call for, in shares that follow each write."""
