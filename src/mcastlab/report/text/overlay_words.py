"""A sentence on what an overlay recovered in a trial."""

from collections.abc import Iterator

from mcastlab.results import Trial
from mcastlab.spec.units import show_share, show_time


def recovery_words(trial: Trial) -> Iterator[str]:
    if not ((overlay := trial.overlay) and overlay.recover_s and (done := overlay.recovery)):
        return
    fresh_bytes = (overlay.data_bytes or 0) - done.resent_bytes
    more = f" ({show_share(done.resent_bytes / fresh_bytes)} more data)" if fresh_bytes > 0 else ""
    refused = f" Their share refused {done.refused:,} resends." if done.refused else ""
    yield (
        f"Tunnels resent {done.resent:,} datagrams{more}, recovered {done.recovered:,}, and left "
        f"{done.unrecovered:,} unrecovered after {show_time(overlay.recover_s)}.{refused}"
    )
