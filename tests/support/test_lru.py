from responses_relay.support.lru import Lru


def test_the_entry_that_was_used_longest_ago_goes_first():
    kept = Lru(3)
    for key in "abc":
        kept.put(key, key.upper())
    kept.get("a")
    kept.put("b", "B again")
    kept.put("d", "D")
    assert (kept.keys(), kept.values()) == (["a", "b", "d"], ["A", "B again", "D"])
