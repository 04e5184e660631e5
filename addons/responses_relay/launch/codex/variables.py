"""Changes to an environment that a later process can take back.

The earlier values travel in a variable, and not in a file, since a URL may hold a key.
"""

import json
from collections.abc import Mapping

_RECORD = "RESPONSES_RELAY_UNDO"


def changed(environment: Mapping[str, str], changes: Mapping[str, str]) -> dict[str, str]:
    """The environment with these changes, and with a record of them for `restored`."""
    record = {name: [environment.get(name), value] for name, value in changes.items()}
    return {**environment, **changes, _RECORD: json.dumps([record, environment.get(_RECORD)])}


def restored(environment: Mapping[str, str]) -> dict[str, str]:
    """Take back the latest `changed`. A variable that a script has set since stays as it is."""
    result = dict(environment)
    try:
        record, outer_record = json.loads(result.pop(_RECORD))
    except (KeyError, ValueError):
        return result
    for name, (before, ours) in record.items():
        if result.get(name) != ours:
            continue
        if before is None:
            del result[name]
        else:
            result[name] = before
    if outer_record:
        result[_RECORD] = outer_record
    return result
