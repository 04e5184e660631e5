"""The variables whose secrets stay out of recordings: the environment's, and those of `.env`."""

import os
import threading
from collections.abc import Mapping
from pathlib import Path

from responses_relay.api.text_secrets import KnownSecrets
from responses_relay.proxy import env_file
from responses_relay.proxy.env_file import EnvFileError
from responses_relay.proxy.log import warn
from responses_relay.support.lru import Lru

_MOST_VARIABLES = 10_000


class SecretVariables:
    """Every secret variable seen so far, with its earlier values, which may still be quoted."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._variables: Lru[tuple[str, str], None] = Lru(_MOST_VARIABLES)
        self._known: KnownSecrets | None = None
        self._versions: dict[Path, tuple[int, int]] = {}
        """The time and size of each file when it was last read, or warned of."""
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
        self._read_nearest(folder, must_fit=True)

    def add_folder(self, folder: Path) -> None:
        """As `read_nearest`, with a warning for a file that is refused."""
        self._read_nearest(folder, must_fit=False)

    def _read_nearest(self, folder: Path, must_fit: bool) -> None:
        try:
            path = next(env_file.places(folder.absolute()))
            status = path.stat()
        except (StopIteration, OSError):  # There is none, or the working directory is gone.
            return
        version = (status.st_mtime_ns, status.st_size)
        with self._lock:
            if self._versions.get(path) == version:
                return
            try:
                variables = env_file.read(path)
            except EnvFileError as error:
                if must_fit:
                    raise
                warn(f"{error}, so its secrets are known only by their shapes.")
                variables = {}
            if variables is not None:  # A file that did not open is tried again the next time.
                self._versions[path] = version
                self.add(variables)

    def current(self) -> KnownSecrets:
        """The secrets as they are now, those of the working directory's `.env` included.

        It may be called in any thread.
        """
        with self._lock:
            self.add_folder(Path())
            if self._known is None:
                self._known = KnownSecrets.among(self._variables.keys())
            return self._known
