"""What a tool call does, as far as its name and arguments show: run a command, poll, or wait."""

from responses_relay.usage.portions import command_of as command_of
from responses_relay.usage.portions import digest_of_call as digest_of_call
