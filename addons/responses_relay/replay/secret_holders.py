"""The recorded requests that hold secrets, which a live one may match without the same digest.

The relay may not know a live secret's value, as when its variable is unset. The nearest recorded
request then need not be the right one, so each of these is compared in full.
"""

from responses_relay.api import jsontext
from responses_relay.api.credentials import CREDENTIAL
from responses_relay.replay.normalised_request import NormalisedRequest
from responses_relay.replay.request_digest import RequestDigest


def _holds_secret(value: object) -> bool:
    return CREDENTIAL.encode() in jsontext.dumps(value)


class SecretHolders:
    def __init__(self) -> None:
        self._holds_secret: dict[bytes, bool] = {}
        """For each item's digest."""
        self._by_length: dict[tuple[str, int], dict[bytes, RequestDigest]] = {}

    def add(self, recorded: RequestDigest, normalised: NormalisedRequest) -> None:
        for digest, item in zip(normalised.digests, normalised.items, strict=True):
            if digest not in self._holds_secret:
                self._holds_secret[digest] = _holds_secret(item)
        if _holds_secret(normalised.fields) or any(map(self._holds_secret.get, recorded.items)):
            alike = self._by_length.setdefault((recorded.route, len(recorded.items)), {})
            alike.setdefault(recorded.key, recorded)

    def candidates(self, live: RequestDigest) -> list[RequestDigest]:
        """Those whose items are the live request's, but for the ones that hold secrets."""
        return [
            recorded
            for recorded in self._by_length.get((live.route, len(live.items)), {}).values()
            if all(
                ours == theirs or self._holds_secret[theirs]
                for ours, theirs in zip(live.items, recorded.items, strict=True)
            )
        ]
