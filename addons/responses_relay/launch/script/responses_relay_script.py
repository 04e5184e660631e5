"""The installed twin of addons/relay.py, with the command's own defaults.

mitmproxy puts a script's folder on `sys.path`, so this one shares it with no generic module name.
"""

from responses_relay.launch.display import Display
from responses_relay.proxy.hooks import make_addons

addons = [*make_addons(), Display()]
