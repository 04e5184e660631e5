"""State in Redis or Valkey, for several relays to share. Scripts make each change atomic.

Keys, all under `responses-relay:1:`, where 1 is the format's version:

    note:KEY       a note, which Redis expires
    turn:KEY       a hash: parent, input, output, response, size, line_size, used, names
    children:KEY   a set of turn keys
    names          a hash from each name to a turn key
    leaves         the turns with no children, scored by last use
    size           the sum of the turns' sizes
"""

from collections.abc import Awaitable, Callable, Sequence
from itertools import batched
from typing import Any

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from responses_relay.api.jsontext import DIGEST_SIZE
from responses_relay.storage.kept import HISTORY, KeptTurn
from responses_relay.storage.state.interface import (
    GONE,
    MOST_SWEPT,
    Note,
    Retention,
    Saved,
    StateError,
)

_PREFIX = "responses-relay:1:"
_NOTE = _PREFIX + "note:"

_SHARED = f"""
local P = '{_PREFIX}'
local function turn(key) return P .. 'turn:' .. key end
local function children(key) return P .. 'children:' .. key end

local function remove(key)
  local parent, size, names = unpack(redis.call('HMGET', turn(key), 'parent', 'size', 'names'))
  redis.call('ZREM', P .. 'leaves', key)
  if not size then return 0 end
  for name in string.gmatch(names, '%x+') do
    if redis.call('HGET', P .. 'names', name) == key then redis.call('HDEL', P .. 'names', name) end
  end
  for _, child in ipairs(redis.call('SMEMBERS', children(key))) do
    redis.call('HSET', turn(child), 'parent', '{GONE.hex()}')
  end
  redis.call('DEL', turn(key), children(key))
  redis.call('DECRBY', P .. 'size', size)
  local was_child = redis.call('SREM', children(parent), key) == 1
  if was_child and redis.call('EXISTS', children(parent)) == 0 then
    redis.call('ZADD', P .. 'leaves', redis.call('HGET', turn(parent), 'used'), parent)
  end
  return 1
end

local key, now, oldest, cap = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])

local function sweep()
  for _ = 1, {MOST_SWEPT} do
    local leaf = redis.call('ZRANGE', P .. 'leaves', 0, 0, 'WITHSCORES')
    if not leaf[1] then return end
    local size = tonumber(redis.call('GET', P .. 'size') or 0)
    if tonumber(leaf[2]) >= oldest and size <= cap then return end
    remove(leaf[1])
  end
end
"""
_SAVE = """
local parent, size = ARGV[5], tonumber(ARGV[6])
if redis.call('EXISTS', turn(key)) == 1 then return 'KEY_TAKEN' end
local above = parent == '' and 0 or redis.call('HGET', turn(parent), 'line_size')
if not above then return 'PARENT_GONE' end
if size + above > cap then return 'TOO_LARGE' end
redis.call('HSET', turn(key), 'parent', parent, 'size', size, 'line_size', size + above,
  'used', now, 'names', ARGV[7], 'input', ARGV[8], 'output', ARGV[9], 'response', ARGV[10])
for name in string.gmatch(ARGV[7], '%x+') do redis.call('HSET', P .. 'names', name, key) end
if parent ~= '' then
  redis.call('SADD', children(parent), key)
  redis.call('ZREM', P .. 'leaves', parent)
end
redis.call('INCRBY', P .. 'size', size)
sweep()
redis.call('ZADD', P .. 'leaves', now, key)
return 'YES'
"""
# Writes are allowed to fail here: what is kept must stay readable when Redis is full.
_LOAD = """
pcall(sweep)
local leaf = redis.call('ZSCORE', P .. 'leaves', key)
local response = redis.call('HGET', turn(key), 'response')
if not response or (leaf and tonumber(leaf) < oldest) then return {} end
redis.pcall('HSET', turn(key), 'used', now)
redis.pcall('ZADD', P .. 'leaves', 'XX', now, key)
local line = {}
repeat
  local found = redis.call('HMGET', turn(key), 'parent', 'input', 'output')
  if not found[1] then break end
  for _, field in ipairs({key, found[1], found[2], found[3], response}) do
    line[#line + 1] = field
  end
  key, response = found[1], ''
until key == '' or ARGV[5] == '0'
return line
"""
_DELETE = f"""
local removed = 0
repeat
  local parent = redis.call('HGET', turn(key), 'parent') or ''
  removed = math.max(removed, remove(key))
  key = parent
until key:sub({2 * DIGEST_SIZE + 1}, {2 * DIGEST_SIZE + 2}) ~= '{HISTORY.hex()}'
  or redis.call('EXISTS', children(key)) == 1
return removed
"""


class RedisState:
    progress = 0

    def __init__(self, url: str, clock: Callable[[], float]) -> None:
        self._clock = clock
        try:
            # One retry replaces a connection that a restart has left dead.
            pool = BlockingConnectionPool.from_url(
                url, max_connections=32, retry=Retry(NoBackoff(), 1)
            )
            pool.make_connection()  # type: ignore[no-untyped-call]  # Checks the URL's options.
        except (ValueError, TypeError):
            raise StateError("it is not a valid Redis URL") from None
        self._redis: Any = Redis.from_pool(pool)
        self._save = self._redis.register_script(_SHARED + _SAVE)
        self._load = self._redis.register_script(_SHARED + _LOAD)
        self._delete = self._redis.register_script(_SHARED + _DELETE)

    async def _run(self, command: Awaitable[Any]) -> Any:
        try:
            return await command
        except (RedisError, OSError) as error:
            raise StateError(str(error) or type(error).__name__) from None

    def _arguments(self, key: bytes, retention: Retention) -> list[str | float]:
        now = self._clock()
        return [key.hex(), now, now - retention.seconds, retention.size]

    async def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        values = await self._run(self._redis.mget([_NOTE + key.hex() for key in keys]))
        return {key: value for key, value in zip(keys, values, strict=True) if value is not None}

    async def put(self, notes: Sequence[Note]) -> None:
        together = self._redis.pipeline(transaction=False)
        for note in notes:
            together.set(_NOTE + note.key.hex(), note.value, px=max(1, int(note.ttl * 1000)))
        await self._run(together.execute())

    async def take(self, key: bytes) -> bool:
        return bool(await self._run(self._redis.delete(_NOTE + key.hex())))

    async def save(self, turn: KeptTurn, names: Sequence[bytes], retention: Retention) -> Saved:
        arguments: list[Any] = [
            *self._arguments(turn.key, retention),
            (turn.parent or b"").hex(),
            turn.size(names),
            " ".join(name.hex() for name in names),
            turn.input,
            turn.output,
            turn.response,
        ]
        answer = await self._run(self._save(args=arguments))
        return Saved[answer.decode()]

    async def load(self, key: bytes, retention: Retention, ancestors: bool) -> list[KeptTurn]:
        arguments = [*self._arguments(key, retention), int(ancestors)]
        fields = await self._run(self._load(args=arguments))
        return [
            KeptTurn(_key(own), _key(parent) or None, *texts)
            for own, parent, *texts in batched(fields, 5)
        ]

    async def find(self, names: Sequence[bytes]) -> dict[bytes, bytes]:
        keys = await self._run(self._redis.hmget(_PREFIX + "names", [name.hex() for name in names]))
        return {name: _key(key) for name, key in zip(names, keys, strict=True) if key}

    async def delete(self, key: bytes) -> bool:
        return bool(await self._run(self._delete(args=[key.hex(), 0, 0, 0])))

    async def close(self) -> None:
        await self._run(self._redis.aclose())


def _key(stored: bytes) -> bytes:
    return bytes.fromhex(stored.decode())
