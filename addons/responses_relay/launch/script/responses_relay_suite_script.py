"""The script of a relay that serves a test suite."""

from responses_relay.launch.display import Display
from responses_relay.launch.per_test.runtime import SuiteRuntime
from responses_relay.proxy.hooks import ScriptHooks
from responses_relay.views.contentviews import ResponsesView

_runtime = SuiteRuntime()
addons = [ScriptHooks(_runtime), _runtime, ResponsesView(), Display()]
