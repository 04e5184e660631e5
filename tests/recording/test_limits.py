"""A file that would take too much memory is refused, with its limit."""

import gzip
import json

import pytest
from mitmproxy.exceptions import OptionsError

from responses_relay.launch import env_file
from responses_relay.launch.errors import UserError
from responses_relay.recording import files, limits
from responses_relay.recording.files import FlowFileError
from responses_relay.usage.price_file import PricesError, read_prices
from tests.harness.hooks import hooks
from tests.harness.text_form import exchange, write
from tests.recording.test_cassettes import OK, binary, cassette, interaction
from tests.recording.test_damaged_files import entry, read_har

TINY_ARRAYS = b'{"input":[' + b"[]," * (limits.MOST_JSON_VALUES // 2) + b"[]]}"


def refusal(path):
    with pytest.raises(FlowFileError) as raised:
        list(files.read(path))
    return str(raised.value).removeprefix(f"{path} cannot be read, since ")


def sparse(path, head, length):
    with path.open("wb") as file:
        file.write(head)
        file.seek(length)
        file.write(b"}")
    return path


def test_a_har_of_tiny_arrays_is_refused(tmp_path):
    (tmp_path / "a.har").write_bytes(TINY_ARRAYS)
    assert refusal(tmp_path / "a.har") == "it holds more than the limit of 5,000,000 values"


def test_what_stands_in_a_hars_texts_is_not_counted(tmp_path):
    text = TINY_ARRAYS.decode()
    (flow,) = read_har(tmp_path, entry({"text": text}, "https://a.example/data.json"))
    assert flow.response.content == TINY_ARRAYS


def test_a_har_of_too_many_entries_is_refused(tmp_path):
    (tmp_path / "a.har").write_text(json.dumps({"log": {"entries": [{}] * 50_001}}))
    assert refusal(tmp_path / "a.har") == "it holds more than the limit of 50,000 requests"


@pytest.mark.parametrize("head", [b'{"log":', b"interactions:\n"])
def test_a_large_har_or_cassette_is_refused_unread(tmp_path, head):
    assert refusal(sparse(tmp_path / "a", head, 10**8)) == "it is larger than the limit of 100 MB"


def test_a_large_flow_is_refused_unread(tmp_path):
    path = sparse(tmp_path / "a.flows", b"500000000:4:type;", 500_000_010)
    assert refusal(path) == "one of its flows is larger than the limit of 400 MB"


def test_a_flow_of_tiny_lists_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MOST_FLOW_VALUES", 1000)
    good = write(tmp_path / "a.flows", [exchange({"input": "1:" * 2000}, b"{}")])
    assert len(list(files.read(good))) == 1
    lists = b"4:type;3000:" + b"0:]" * 1000 + b"]"
    good.write_bytes(b"%d:%b}" % (len(lists), lists))
    assert refusal(good) == "one of its flows holds more than the limit of 1,000 values"


def test_a_body_of_tiny_arrays_is_refused(tmp_path):
    path = write(tmp_path / "a.flows", [exchange(TINY_ARRAYS, b"{}")])
    assert refusal(path) == "one of its bodies holds more than the limit of 5,000,000 values"


@pytest.mark.parametrize(("first", "limit"), [("[a]", "1,000,000 values"), ("a" * 999, "100 MB")])
def test_a_cassettes_aliases_count_as_what_they_stand_for(tmp_path, first, limit):
    doubling = [f"\n- &a{n + 1} [*a{n}, *a{n}]" for n in range(40)]
    assert refusal(cassette(tmp_path, f"\n- &a0 {first}", *doubling)).endswith(limit)


@pytest.mark.parametrize(("megabytes", "copies", "limit"), [(71, 1, "70 MB"), (60, 5, "250 MB")])
def test_a_cassette_that_inflates_too_far_is_refused(tmp_path, megabytes, copies, limit):
    bomb = binary(gzip.compress(b" " * 10**6) * megabytes)
    one = interaction(reply=f"body: {{string: {bomb}}}, {OK}").replace("responses", "files")
    assert refusal(cassette(tmp_path, *[one] * copies)).endswith(f"the limit of {limit}")


def test_a_large_price_file_is_refused(tmp_path):
    (tmp_path / "prices.json").write_bytes(TINY_ARRAYS)
    with pytest.raises(PricesError, match="larger than the limit of 5 MB"):
        read_prices(tmp_path / "prices.json")


@pytest.mark.parametrize(
    "text",
    ["#" * 1_000_001, "GROWS=a\n" + "GROWS=${GROWS}${GROWS}\n" * 60],
    ids=["long", "doubling"],
)
def test_a_large_env_file_is_refused(tmp_path, text):
    (tmp_path / ".env").write_text(text)
    with pytest.raises(UserError, match=r"than 1 MB, the limit for a \.env file"):
        env_file.nearest(tmp_path)


def test_nothing_is_recorded_beside_an_env_file_that_cannot_be_read(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("#" * 1_000_001)
    monkeypatch.chdir(tmp_path)
    refused = pytest.raises(OptionsError, match=r"relay_record: .* the limit for a \.env file")
    with refused, hooks(relay_record="a.flows"):
        pass
