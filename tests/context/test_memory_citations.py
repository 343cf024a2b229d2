from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from trio_agent.protocol.citations import Citation, CitationFilter, Citations, split_citations

OPEN, CLOSE = "<oai-mem-citation>", "</oai-mem-citation>"


def test_blocks_are_taken_out_and_parsed():
    entries = "<citation_entries>\nc:/a.md:1-2|note=[see [x]]\nbad line\n</citation_entries>"
    text = (
        f"A{OPEN}{entries}<rollout_ids>\r\nt1\r\n</rollout_ids>{CLOSE}"
        f"B{OPEN}<thread_ids>t1\nt2</thread_ids>{CLOSE}"
    )

    assert split_citations(text) == (
        "AB",
        Citations((Citation("c:/a.md", 1, 2, "see [x]"),), ("t1", "t2")),
    )


def test_an_unclosed_block_is_hidden_but_half_a_tag_is_text():
    assert split_citations(f"A{OPEN}<rollout_ids>\nt1\nha") == ("A", Citations((), ("t1",)))
    assert split_citations("a < b <oai-") == ("a < b <oai-", None)


def test_the_filter_holds_back_only_what_may_be_a_tag():
    stream = CitationFilter()

    assert [stream.feed(delta) for delta in ("a <b", " <oai", "r")] == ["a <b", " ", "<oair"]


@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(
    st.lists(st.sampled_from([OPEN, CLOSE, OPEN[:5], OPEN[5:], CLOSE[:6], "<", "é\n"])),
    st.lists(st.integers(0, 120)),
)
def test_any_chunking_shows_the_same_text(pieces, cuts):
    text, stream = "".join(pieces), CitationFilter()
    at_cuts = [text[start:end] for start, end in pairwise([0, *sorted(cuts), None])]

    for deltas in (at_cuts, text):
        assert "".join(map(stream.feed, deltas)) + stream.flush() == split_citations(text)[0]
