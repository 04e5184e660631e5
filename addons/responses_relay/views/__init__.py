"""Items and turns as text or HTML, for mitmweb, `show` and the report."""
