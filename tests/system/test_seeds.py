"""Random streams."""

from outrider.system.seeds import Purpose, Seeds


def test_seeds_fit_envpool_and_differ_between_uses():
    seeds = {use: {Seeds(7, use).integer(i) for i in range(300)} for use in Purpose}
    assert len(set().union(*seeds.values())) == 300 * len(Purpose)
    assert max(map(max, seeds.values())) < 2**31
