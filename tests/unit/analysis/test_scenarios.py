"""Which trials stand side by side."""

from planted_links import changed, found_in, trial


def test_streams_of_two_lengths_are_no_repeats():
    (scenario,) = found_in(*(changed(trial(), count=count) for count in (100, 100, 5000)))
    assert [(section.count, len(section.entries)) for section in scenario.sections] == [
        (100, 2),
        (5000, 1),
    ]
