import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from kernels.calling import generators, probes_for, quick

from bigLSH.kernels.candidates import LEAST_ROOM, SLOT, Candidates
from bigLSH.kernels.heap import entry
from bigLSH.kernels.simd.compiler import kernel


@kernel
def meet(candidates, slots, owners, rows, probes, reaches, k, entries):
    for slot in slots:
        candidates.clear(slot, 16 * k)
    for turn in range(len(rows)):
        slot, entries[0] = slots[owners[turn]], entry(reaches[turn], 0)
        if slot.next < slot.end:
            new = candidates.add(slot, probes[turn], rows[turn : turn + 1], entries, True)
            if new and reaches[turn] < slot.reach:
                candidates.estimate(slot, k, reaches[turn])


@quick
@given(generators, st.sampled_from([1, 8]), st.sampled_from([3, 700, 10**5]), st.integers(1, 40))
def test_each_slot_keeps_the_first_meeting_of_each_row_and_its_kth_estimate(rng, size, distinct, k):
    room, meetings = size * LEAST_ROOM, 15_000
    candidates = Candidates.with_room(3 * room)
    for _ in range(2):  # the second wave finds what the first has left
        slots = np.zeros(3, SLOT)
        slots["first"], slots["reach"] = room * np.arange(3), np.inf
        slots["end"] = slots["first"] + room
        known = np.r_[0, 2**32 - 2, rng.integers(2**20, size=distinct) << rng.integers(12)]
        owners, rows = rng.integers(3, size=meetings), rng.choice(known, meetings)
        reaches = rng.random(meetings, np.float32)
        probes = probes_for(np.arange(meetings))
        probes["turn"], probes["key"] = np.arange(meetings), -reaches
        meet(candidates, slots, owners, rows, probes, reaches, k, np.zeros(1, np.int64))
        for number, slot in enumerate(slots):
            own = np.flatnonzero(owners == number)
            turns = np.sort(own[np.unique(rows[own], return_index=True)[1]])[:room]
            heard = own if len(turns) < room else own[own <= turns[-1]]
            once = ~np.isin(rows[turns], rows[np.setdiff1d(heard, turns)])
            figures = rows[turns], turns, once, *np.outer([-1, 1, 0], reaches[turns])
            expected = zip(*figures, strict=True)
            assert candidates.met[slot["first"] : slot["next"]].tolist() == list(expected)
            assert slot["admitted"] == len(turns)
            assert slot["reach"] == [*np.sort(reaches[turns]), *[np.inf] * k][k - 1]
