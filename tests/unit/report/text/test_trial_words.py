"""What the terminal says of a watched flow's RTP."""

from mcastlab.report.text.trial_words import content_words
from mcastlab.results import Notice, WatchedReceiver, WatchedTrial
from mcastlab.results.watched import Rtp

REASON = "RTP's loss is unknown: its numbers may have wrapped in 1 of its outages."


def test_a_receiver_whose_loss_is_unknown_is_not_covered_by_the_others_zero():
    def receiver(name, lost, repaired, *warnings):
        rtp = Rtp.model_construct(lost=lost, repaired=repaired)
        return WatchedReceiver.model_construct(name=name, rtp=rtp, content_warnings=warnings)

    receivers = [
        receiver("tv1", 0, 4, Notice(code="rtp_clock", message="RTP's jitter is unknown.")),
        receiver("tv2", None, 0, Notice(code="rtp_wrap", message=REASON)),
    ]
    trial = WatchedTrial.model_construct(receivers=receivers, valid=False)
    assert content_words(trial) == ["RTP: lost 0; repaired up to 4 (tv1).", f"At tv2, {REASON}"]
