"""The Responses API as it is on the wire, and the small tools that every other folder uses."""
