"""The variables whose secrets stay out of recordings: the environment's, and those of `.env`."""

import os
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from responses_relay.api.text_secrets import KnownSecrets
from responses_relay.proxy import env_file
from responses_relay.proxy.env_file import EnvFileError
from responses_relay.proxy.log import warn
from responses_relay.support.lru import Lru

_MOST_VARIABLES = 10_000


class SecretVariables:
    """A variable's earlier value is still a secret, since a conversation may go on quoting it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._variables: Lru[tuple[str, str], None] = Lru(_MOST_VARIABLES)
        self._known: KnownSecrets | None = None
        self._versions: dict[Path, tuple[int, int]] = {}
        """The time and size of each file when it was last read."""
        self.add(os.environ)

    def add(self, variables: Mapping[str, str]) -> None:
        """Take in variables, such as those that a test has set in another process."""
        with self._lock:
            for variable in variables.items():
                if KnownSecrets.among([variable]) != KnownSecrets():
                    self._variables.put(variable, None)
                    self._known = None

    def read_nearest(self, folder: Path) -> None:
        """Take in the `.env` that is nearest to this folder. Raises `EnvFileError`."""
        path = None
        with suppress(OSError):  # The working directory may have been deleted.
            path = next(env_file.places(folder.absolute()), None)
        with self._lock:
            if path and self._has_changed(path):
                self.add(env_file.read(path) or {})

    def add_folder(self, folder: Path) -> None:
        """As `read_nearest`, with a warning for a file that is refused."""
        try:
            self.read_nearest(folder)
        except EnvFileError as error:
            warn(f"{error}, so its secrets are known only by their shapes.")

    def _has_changed(self, path: Path) -> bool:
        try:
            status = path.stat()
        except OSError:
            return False
        earlier = self._versions.get(path)
        self._versions[path] = (status.st_mtime_ns, status.st_size)
        return self._versions[path] != earlier

    def current(self) -> KnownSecrets:
        """The secrets as they are now, those of the working directory's `.env` included.

        It may be called in any thread.
        """
        with self._lock:
            self.add_folder(Path())
            if self._known is None:
                self._known = KnownSecrets.among(self._variables.keys())
            return self._known
