"""responses-relay: `mitmdump -s addons/relay.py --mode reverse:https://api.openai.com`."""

from responses_relay.proxy.hooks import make_addons

addons = make_addons()
