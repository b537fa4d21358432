"""The search loop. A wave of queries goes through these stages together, round by round:

    plan probes -> read records -> scan codes -> refine -> fetch rows -> rank -> stop?

A round reads its buckets in key order, so a wave reads each once. A query meets the same rows in
the same order in any wave, and so its answer does not depend on the others.
"""

import numpy as np

from bigLSH.kernels.btree import BROKEN, Tables
from bigLSH.kernels.candidates import Candidates
from bigLSH.kernels.heap import bound_on_least, entry, gather, item_of, priority_of
from bigLSH.kernels.keys import KEY_BITS, LAST_ROW, posting, row_in
from bigLSH.kernels.ordering import sort_by_key
from bigLSH.kernels.ranking import ANSWERED, DAMAGED, GAVE_UP, UNANSWERED, Hits, Ranker
from bigLSH.kernels.request import ALL, ANY, NEAREST
from bigLSH.kernels.simd.compiler import kernel, step
from bigLSH.kernels.simd.machine import clock, prefetch
from bigLSH.kernels.simd.structs import Struct
from bigLSH.kernels.stages import BATCH, MOST_PROBES, Prober, Rule, Scanner

_GOING_ON, _OUT_OF_ROOM = -1, -2
_MOST_WAITING = 1024  # candidates, beyond 8 k, before they are fetched in the midst of a round
_ORDER_BITS = 16  # of their estimates, by which rows are fetched
_BEYOND_K, _SHORT_BATCH = 4, 16
_EXPECTED = 16  # candidates for each neighbour
_LEAD_BYTES = 12 << 10  # of rows that are on their way from memory
# Past this share of the next method's cost, a query goes on only if it is on course to beat it.
_TRIAL_SHARE = 0.08


class Search(Struct):
    """One thread's way through an index."""

    prober: Prober
    scanner: Scanner
    tables: Tables
    ranker: Ranker
    rule: Rule
    indexed_rows: int  # later rows are in no table
    rows: int
    slots: np.ndarray
    candidates: Candidates
    planned: np.ndarray  # probes, query by query
    probes: np.ndarray  # the next few of those, in key order
    order: np.ndarray  # of the planned probes, and scratch for sorting them
    passed: np.ndarray  # heap entries (least reach, place in the record)
    waiting: np.ndarray  # heap entries (least reach, row), and scratch for sorting them
    batch: np.ndarray  # (2, BATCH): the entries at hand, and their rows
    refined: np.ndarray  # (2, BATCH): what the scanner made of those

    @step
    def begin(self, slot: np.record) -> None:
        ranker, candidates = self.ranker, self.candidates
        ranker.stats[slot.query].count = slot.probes = slot.postings = slot.fetched = slot.far = 0
        slot.outcome, slot.admitted, slot.refused, slot.estimates = _GOING_ON, 0, 0, 0
        self.prober.begin(slot.number, ranker.queries, slot.query, self.rule)
        self.scanner.begin(slot.number, self.prober.coded_query(slot.number))
        slot.reach = self.prober.reach(slot.number, ranker.bound(slot.query))
        slot.next = slot.ranked = slot.first
        for row in range(self.indexed_rows, self.rows):
            if ranker.request.selection.admits(slot.query, row):
                candidates.met[slot.next].row, candidates.met[slot.next].fine = row, 0
                slot.next += 1
        self.fetch_and_rank(slot)
        candidates.clear(slot, _EXPECTED * ranker.request.k * self.rule.repeats_rows)

    @step
    def plan_probes(self, slot: np.record, first: int) -> int:
        """Decide whether to stop. If not, write the next round's probes and return how many."""
        ranker, prober, rule = self.ranker, self.prober, self.rule
        request, promised = ranker.request, slot.reach
        if request.c > 1:
            promised = prober.reach(slot.number, ranker.bound(slot.query) / request.c)
        if slot.probes:
            progress = prober.progress(slot, self.candidates, promised, rule)
            if progress >= 1:
                return self.finish(slot, ANSWERED)
            timed_out = request.deadline < 1 << 62 and clock() > request.deadline
            has_enough = ranker.is_full(slot.query) or slot.estimates == request.k
            if timed_out and (request.wanted != NEAREST or has_enough):
                return self.finish(slot, GAVE_UP)
            spent, budget = self.spent(slot), rule.next_cost
            if spent > _TRIAL_SHARE * budget and spent > budget * max(progress, 1e-9) ** 1.2:
                return self.finish(slot, UNANSWERED)
        probes = self.planned[first : first + MOST_PROBES]
        count = prober.next_probes(slot.number, promised, rule, probes)
        for i in range(count):
            probes[i].slot, probes[i].turn = slot.number, slot.probes + i
        slot.probes += count
        return count or self.finish(slot, UNANSWERED)

    def spent(self, slot: np.record) -> float:
        rule = self.rule
        probing = slot.probes * len(self.tables.guards) * rule.probe_cost
        return probing + slot.postings * rule.posting_cost + slot.fetched * rule.fetch_cost

    @step
    def finish(self, slot: np.record, outcome: int) -> int:
        self.fetch_and_rank(slot)
        if slot.outcome == _GOING_ON:
            slot.outcome = outcome
        return 0

    @step
    def read_records(self, segment: int, count: int) -> None:
        planned, order, tables = self.planned, self.order, self.tables
        in_order = True
        for i in range(count):
            order[i] = posting(planned[i].first_key, i)
            in_order &= i == 0 or order[i - 1] < order[i]
        if not in_order:
            sort_by_key(order[:count], order[count:], KEY_BITS)
        for first in range(0, count, MOST_PROBES):
            probes = (planned[first:] if in_order else self.probes)[
                : min(count - first, MOST_PROBES)
            ]
            for i in range(0 if in_order else len(probes)):
                probes[i] = planned[row_in(order[first + i])]
            tables.seek(segment, probes)
            for i in range(len(probes)):
                slot = self.slots[probes[i].slot]
                while slot.outcome == _GOING_ON and tables.holds(segment, probes[i]):
                    self.scan_codes(slot, probes, i)
                    tables.advance(segment, probes[i:])
                if probes[i].state == BROKEN:
                    slot.outcome = DAMAGED

    @step
    def scan_codes(self, slot: np.record, probes: np.ndarray, place: int) -> None:
        vector = self.prober.coded_query(slot.number)
        read, count = self.scanner.scan(vector, probes, place, slot.reach, self.rule, self.passed)
        if read < 0:
            slot.outcome = DAMAGED
            return
        slot.postings += read
        if count:
            self.refine(slot, probes[place], count)
        if slot.next - slot.ranked > _MOST_WAITING + 8 * self.ranker.request.k:
            self.fetch_and_rank(slot)
        if slot.outcome == _GOING_ON and self.spent(slot) > self.rule.next_cost:
            self.finish(slot, UNANSWERED)

    @step
    def refine(self, slot: np.record, probe: np.record, count: int) -> None:
        """Look closer at the rows that passed the scan: best first, if that shrinks the reach."""
        passed, chosen, wanted = self.passed, self.waiting, self.ranker.request.k + _BEYOND_K
        while self.rule.estimates and count > 2 * wanted and slot.outcome == _GOING_ON:
            bound = bound_on_least(passed[:count], wanted)
            self.refine_all(slot, probe, chosen[: gather(passed[:count], -1, bound, chosen)])
            count = gather(passed[:count], bound, entry(slot.reach, LAST_ROW), passed)
        self.refine_all(slot, probe, passed[:count])

    @step
    def refine_all(self, slot: np.record, probe: np.record, entries: np.ndarray) -> None:
        """In passes, so that no branch waits for memory or for arithmetic."""
        scanner, candidates, request = self.scanner, self.candidates, self.ranker.request
        for i in range(len(entries)):
            scanner.prefetch(item_of(entries[i]))
        for first in range(0, len(entries), BATCH):
            own, new, rows = entries[first : first + BATCH], self.batch[0], self.batch[1]
            count = last = 0
            for i in range(len(own)):
                rows[i] = scanner.row(item_of(own[i]))
                last = max(last, rows[i])
            if last >= self.indexed_rows or slot.next + len(own) > slot.end:
                slot.outcome = DAMAGED if last >= self.indexed_rows else _OUT_OF_ROOM
                return
            for i in range(len(own)):
                row = rows[i]
                rows[count], new[count] = row, own[i]
                count += request.selection.admits(slot.query, row)
            slot.refused += len(own) - count
            start, refined = slot.next, self.refined
            count = candidates.add(slot, probe, rows[:count], new, self.rule.repeats_rows)
            scanner.refine(new[:count], refined)
            for i in range(count):
                candidates.met[start + i].fine = refined[0, i]
                if (refined[1, i] < slot.reach) & self.rule.estimates:
                    candidates.estimate(slot, request.k, refined[1, i])

    @step
    def fetch_and_rank(self, slot: np.record) -> None:
        """Measure the candidates that can matter, most promising first."""
        waiting, met, lower, upper = self.waiting, self.candidates.met, -1.0, slot.reach
        # Of many noisy estimates the least are too low, so exact distances have the last word.
        while slot.outcome == _GOING_ON and slot.next > slot.ranked and upper > lower:
            size = 0
            for i in range(slot.ranked, slot.next):
                waiting[size] = entry(met[i].fine, int(np.int64(met[i].row)))
                size += (met[i].fine > lower) & (met[i].fine <= upper)
            if size > 1 and self.ranker.request.wanted != ALL:  # which fetches them all anyway
                sort_by_key(waiting[:size], waiting[size:], _ORDER_BITS)
            slot.reach, taken = self.prober.reach(slot.number, self.ranker.bound(slot.query)), 0
            while taken < size and slot.outcome == _GOING_ON:
                taken += self.fetch_rows(slot, waiting[taken:size])
            lower, upper = upper, slot.reach
        slot.ranked = slot.next
        if not self.rule.repeats_rows:
            slot.next = slot.ranked = slot.first

    @step
    def fetch_rows(self, slot: np.record, waiting: np.ndarray) -> int:
        """Take a batch from the waiting rows, whose reads overlap. Return how many were taken."""
        points, entries, rows = self.ranker.points, self.batch[0], self.batch[1]
        taken, count, most = 0, 0, BATCH if self.rule.estimates else _SHORT_BATCH
        while count < most and taken < len(waiting):
            entries[count] = waiting[taken]
            count, taken = count + (priority_of(waiting[taken]) <= slot.reach), taken + 1
        for i in range(count):
            rows[i] = item_of(entries[i])
            prefetch(points.address(rows[i]))
        ahead = lead = 0
        for i in range(count):
            while ahead < count and lead < _LEAD_BYTES:
                start, length = points.address(rows[ahead]), points.length(rows[ahead])
                for at in range(start + 64, start + min(length + 64, _LEAD_BYTES), 64):
                    prefetch(at)
                ahead, lead = ahead + 1, lead + length + 64
            if i == 0:
                points.read_ahead(rows[:count], 1)
            lead -= points.length(rows[i]) + 64
            if slot.outcome == _GOING_ON and priority_of(entries[i]) <= slot.reach:
                self.rank(slot, rows[i])
        return taken

    def rank(self, slot: np.record, row: int) -> None:
        ranker, request = self.ranker, self.ranker.request
        if not ranker.points.are_intact(row, row + 1):
            slot.outcome = DAMAGED
            return
        distance = ranker.metric.of_row(ranker.queries, slot.query, ranker.points, row)
        slot.fetched += 1
        if distance <= ranker.bound(slot.query):
            ranker.offer(slot.query, row, distance)
            bound = ranker.bound(slot.query)
            slot.reach = self.prober.reach(slot.number, bound)
            # Nothing beats a copy of the query, and copies come in row order.
            if request.wanted == ANY or (
                request.wanted == NEAREST and bound == ranker.metric.least
            ):
                slot.outcome = ANSWERED
        elif distance > request.limit_for(slot.query) and row < self.indexed_rows:
            slot.far += 1
            if slot.far >= request.most_far:
                slot.outcome = GAVE_UP

    @step
    def run_wave(self, queries: np.ndarray) -> None:
        slots, room = self.slots[: len(queries)], len(self.candidates.met)
        while room * len(slots) > len(self.candidates.met):
            room //= 2
        for i in range(len(slots)):
            slot = slots[i]
            slot.number, slot.query, slot.first, slot.end = i, queries[i], i * room, (i + 1) * room
            self.begin(slot)
        while True:
            count = 0
            for i in range(len(slots)):
                if slots[i].outcome == _GOING_ON and not self.rule.estimates:
                    self.fetch_and_rank(slots[i])
                if slots[i].outcome == _GOING_ON:
                    count += self.plan_probes(slots[i], count)
            if count == 0:
                break
            for segment in range(len(self.tables.guards)):
                self.read_records(segment, count)
        for i in range(len(slots)):
            slot, stats = slots[i], self.ranker.stats[slots[i].query]
            stats.outcome = slot.outcome
            if slot.outcome == _OUT_OF_ROOM:
                if len(slots) > 1:
                    continue  # it starts again alone, with all the room
                stats.outcome = UNANSWERED
            stats.probes += slot.probes
            stats.postings += slot.postings
            stats.fetched += slot.fetched
            stats.far += slot.far
            self.ranker.sort(slot.query)


@kernel
def search(
    state: Search, data: np.ndarray, offsets: np.ndarray, hits: Hits, chosen: np.ndarray, wave: int
) -> int:
    """Answer the chosen queries, `wave` at a time. Return how many were not ANSWERED."""
    state.ranker.bind(data, offsets, hits)
    unanswered = 0
    for first in range(0, len(chosen), wave):
        state.run_wave(chosen[first : first + wave])
    for i in range(len(chosen)):
        if hits.stats[chosen[i]].outcome == _OUT_OF_ROOM:
            state.run_wave(chosen[i : i + 1])
        unanswered += hits.stats[chosen[i]].outcome != ANSWERED
    return unanswered
