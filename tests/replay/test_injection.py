"""The faults that a user asks for, and the endpoints that are never recorded."""

import pytest

from responses_relay.api import endpoints
from responses_relay.recording.credential_replies import holds_credential
from responses_relay.replay.injection import Injector, parse_faults


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        (["2:429"], "2:429"),
        (["1:cut", "3:stall=0.5"], "1:cut 3:stall=0.5"),
        (["2:429,3:500, 4:failed=server_error"], "2:429 3:500 4:failed=server_error"),
        ([" 2 : CUT\r\n", "", "2:cut"], "2:cut"),
        (["2:Stall = 30s"], "2:stall=30"),
    ],
)
def test_faults_are_read_as_people_type_them(typed, read):
    assert " ".join(map(str, parse_faults(typed))) == read


@pytest.mark.parametrize(
    ("typed", "complaint"),
    [
        ("429", "takes N:STATUS"),
        ("-1:429", "takes N:STATUS"),
        ("2:cut=3", "takes N:STATUS"),
        ("2:boom\x1b", r"not '2:boom\\x1b'"),
        ("0:429", "counts requests from 1"),
        ("2:200", "from 400 to 599"),
        ("2:4290", "from 400 to 599"),
        ("2:stall", "such as 2:stall=30"),
        ("2:stall=0", "more than 0"),
        ("2:stall=nan", "more than 0"),
        ("2:stall=3601", "at most 3600"),
        ("2:failed", "an error's code"),
        ("2:429,2:cut", "request 2 two faults"),
    ],
)
def test_a_mistake_in_a_fault_is_named(typed, complaint):
    with pytest.raises(ValueError, match=complaint):
        parse_faults([typed])


def test_a_fault_that_is_never_met_is_not_passed_over_in_silence():
    injector = Injector(parse_faults(["2:429,9:cut"]))
    assert [bool(injector.count_request()) for _ in range(3)] == [False, True, False]
    with pytest.raises(ValueError, match=r"too late for 3:500.*the next is 4"):
        injector.add(parse_faults(["5:500,3:500"]))
    assert injector.unmet() == "nothing was injected for 9:cut, after 3 requests in all."


@pytest.mark.parametrize(
    ("path", "hands_out"),
    [
        ("/v1/realtime/client_secrets", True),
        ("/v1/realtime/sessions?x=1", True),
        ("/v1/chatkit/sessions", True),
        ("/v1/organization/admin_api_keys", True),
        ("/v1/organization/projects/p/service_accounts", True),
        ("/v1/vaults/v/credentials/c", True),
        ("/OAuth/Token/", True),
        ("/key/generate", True),
        ("/v1/responses/input_tokens", False),
        ("/v1/agents/sessions", False),
        ("/tokenize", False),
    ],
)
def test_endpoints_that_hand_out_credentials_are_known(path, hands_out):
    assert endpoints.handles_credentials(path) is hands_out


@pytest.mark.parametrize(
    ("reply", "holds"),
    [
        ({"accessToken": "0123456789"}, True),
        ({"id": "s", "client_secret": {"value": "ek_0123456789"}}, True),
        ({"data": {"api_key": "0123456789"}}, True),
        ({"client_secret": None, "token": "the"}, False),
        ({"metadata": {"password": "what the user wrote"}}, False),
    ],
)
def test_a_reply_shows_that_an_unknown_endpoint_hands_out_credentials(reply, holds):
    assert holds_credential(reply) is holds


@pytest.mark.parametrize(
    ("path", "base", "is_under"),
    [
        ("/v1/files", "/v1", True),
        ("/files", "", True),
        ("/v10/x", "/v1", False),
        ("/v1/../x", "/v1", False),
    ],
)
def test_only_what_is_under_the_base_url_counts(path, base, is_under):
    assert endpoints.is_under(path, base) is is_under
