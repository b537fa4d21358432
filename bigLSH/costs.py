"""What each step takes, in nanoseconds on one core. Choices and estimates go by these."""

# An exact distance, for each value of a row: a number, a byte of bits or a member of a set.
VALUE = {"euclidean": 0.08, "cosine": 0.11, "dot": 0.08, "manhattan": 0.08}
VALUE |= {"hamming": 0.05, "jaccard": 3.0}
SCANNED_ROW, FETCHED_ROW = 1.5, 50.0  # beyond their values
FETCHED_OVER_SCANNED = 1.5
NEIGHBOUR_OVER_FETCHED = 3.0  # the least that the tables take for each of the k nearest
SCATTERED_OVER_SCANNED = 3.0  # for the rows that pass a filter
REFUSED_POSTING = 12.0  # beyond its code: far more rows pass the codes when most are then refused
FILTERED_ROWS = 2000.0  # times sqrt(k / the share that passes): fewer rows are scanned at once
SCAN_SETUP, SIEVE_SETUP, SIEVE_SETUP_VALUE = 30_000.0, 200_000.0, 700.0
# A sieve recodes a row once, and then tests it against each query.
RECODED_ROW, RECODED_OVER_SCANNED, SIFTED_OVER_SCANNED = 15.0, 3.0, 0.08
ANOTHER_THREAD = 1e6  # the least work that pays for one
LONGEST_CALL = 3e8  # that a kernel should hold up an interrupt

PROBE, POSTING = 450.0, 10.0  # of packed records
ROW_CODE, ROW_CODE_BYTE = 6.5, 0.12  # in place of POSTING, where rows have codes
BUCKET, SWEPT_BUCKET = 400.0, 60.0  # of residual codes: met in order of distance, or of key
CODE_BYTE = 0.15
PROOF_OVER_SCAN = 2.0  # its wide margins pass many rows on to be refined and fetched

# Joining hash tables bucket against bucket, in place of probes that may wait for the disk.
LINKED_POSTING, FOLLOWED_LINK, COLD_PROBE = 40.0, 8.0, 20_000.0

# Joining sets on their rarest members.
PREFIX_SETUP, FILED_MEMBER, COUNTED_POSTING, SKETCH = 1e8, 60.0, 2.0, 30.0

# Writing. A projection is one multiplication of a row's value by a direction's.
WRITTEN_BYTE = 2.0
HASH, PROJECTION, SORTED_POSTING = 2.0, 0.02, 33.0
ROUTED_VALUE, CODED_ROW, TRAINED_VALUE = 0.3, 1000.0, 10.0
HASHED_ID, HASHED_TEXT_ID = 60.0, 1200.0
CALIBRATION, TRIED_VALUE = 3e9, 35.0  # its trials, and finding their neighbours

# Upkeep.
UPKEEP_UNSLICED = 5e7  # less work than this is not worth saving
COPIED_BYTE, CARRIED_DELETION = 3.0, 200.0
CARRIED_BYTE, CARRIED_RECORD = 3.0, 10_000.0  # from an old segment to a sorted run
RECHECKED_OVER_HASHED = 0.15  # to tell whether a row is near a group of centres that has changed
TRIAL_QUERY, TRIAL_ROWS = 12_000.0, (20.0, 600.0)  # each row that it scans, or first fetches
BATCHED_PROOF = 0.5  # over a single one


def scanned_row(metric: str, values: float) -> float:
    return SCANNED_ROW + values * VALUE[metric]


def sifted_row(metric: str, values: float, queries: int) -> float:
    scanned = scanned_row(metric, values)
    return RECODED_ROW + scanned * (RECODED_OVER_SCANNED + queries * SIFTED_OVER_SCANNED)


def fetched_row(scanned: float) -> float:
    return FETCHED_ROW + FETCHED_OVER_SCANNED * scanned
