"""Keys that are known by their shape, wherever in a long text they stand."""

import pytest

from responses_relay.api.text_secrets import spans_in
from responses_relay.support.search import PIECE

RANDOM = "Zq8Xw3LmT5vB7nK2Rj9Yd4Hs6Fc1Gp0Ue7Ai"
# They are put together here, so that no scanner takes this file for a leak.
KEYS = [
    *(start + RANDOM for start in ("sk-", "sk_test_", "rk_live_", "whsec_", "gho_", "github_pat_")),
    *(start + RANDOM for start in ("glpat-", "ya29.", "GOCSPX-", "xoxp-1", "xapp-1", "lsv2_pt_")),
    *(start + RANDOM for start in ("hf_", "gsk_", "npm_", "xai-", "pplx-")),
    "ASIA" + RANDOM[:16].upper(),
    "AIza" + RANDOM[:35],
    "pypi-AgE" + RANDOM * 2,
    f"SG.{RANDOM}.{RANDOM}",
    f"eyJ{RANDOM}.eyJ{RANDOM}.{RANDOM}",
]


@pytest.mark.parametrize("key", KEYS)
def test_a_key_is_found_whole_where_two_pieces_of_a_text_meet(key):
    for start in range(PIECE - 14, PIECE + 2):
        assert list(spans_in(f"{' ' * start}{key} ")) == [(start, start + len(key))]
