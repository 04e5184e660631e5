import pytest

from responses_relay.api.caller import Caller
from responses_relay.config import delta_hosts
from responses_relay.config.delta_hosts import DeltaHost


@pytest.mark.parametrize(
    ("entry", "url", "model", "is_listed"),
    [
        ("Gateway.LAN", "https://gateway.lan./v1", "m", True),
        ("gateway.lan", "https://eu.gateway.lan/v1", "m", False),
        ("gateway.lan:443", "https://gateway.lan/v1", None, True),
        ("gateway.lan:443", "http://gateway.lan/v1", "m", False),
        (" a:1, gateway.lan:80/org/m:8b ", "http://gateway.lan", "org/m:8b", True),
        ("gateway.lan:80/org/m", "http://gateway.lan", "org/m2", False),
        ("gateway.lan:80/m", "http://gateway.lan", None, False),
        ("[::1]:8080", "http://[::1]:8080/v1", "m", True),
    ],
)
def test_an_entry_covers_what_it_names(entry, url, model, is_listed):
    server = DeltaHost.at(url, model)
    assert delta_hosts.keeps_history(server, delta_hosts.parse([entry])) is is_listed
    assert delta_hosts.parse([delta_hosts.entry_for(url, model)]) == (server,)


@pytest.mark.parametrize(
    "entry", ["https://key@gateway.lan/v1", "gateway.lan/v1", "*", "a:0", "a:70000", "::1", "a b"]
)
def test_a_wrong_entry_is_refused_with_the_form_and_not_quoted(entry):
    with pytest.raises(ValueError, match="takes HOST, HOST:PORT or HOST:PORT/MODEL") as raised:
        delta_hosts.parse([entry])
    assert entry not in str(raised.value)


@pytest.mark.parametrize(
    ("origin", "base_url"),
    [
        ("https://192.0.2.1:443 api.openai.com", "https://api.openai.com:443/v1"),
        ("http://192.0.2.1:80 api.openai.com", "http://192.0.2.1:80/v1"),
        ("https://gateway.lan:443 api.openai.com", "https://gateway.lan:443/v1"),
        ("https://::1:8443 a]b", "https://[::1]:8443/v1"),
    ],
)
def test_a_host_header_names_the_server_only_for_an_address_over_tls(origin, base_url):
    assert Caller.of(origin, "/v1/responses?key=secret", []).base_url == base_url
