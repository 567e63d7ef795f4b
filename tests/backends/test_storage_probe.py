"""The storage probe sees the fast path of point reads, and does not turn it off."""

from state_store import connect
from state_store_conformance.probe import ForwardingStorage, StorageProbe
from state_store_conformance.tables import Account, count_up, put


def test_a_probed_point_read_takes_the_seeker_and_is_counted_and_hooked(path):
    probe, slow_reads, hooked = StorageProbe(), [], []

    class NotingSlowReads(ForwardingStorage):
        def read(self, known, queries):
            slow_reads.append(queries)
            return self.inner.read(known, queries)

    with connect(path, [Account], wrap=lambda it: probe.attach(NotingSlowReads(it))) as store:
        store.migrate()
        count_up(store, [1, 2])
        store.get_current(Account, "k")  # The first read learns which heights are readable.
        slow_reads.clear()
        probe.rows_read, probe.before_read = 0, lambda: hooked.append(True)
        assert store.get_as_of(Account, "k", 1) == put("k", 1)
        assert store.get_current(Account, "absent") is None
        assert (slow_reads, probe.rows_read, len(hooked)) == ([], 1, 2)
