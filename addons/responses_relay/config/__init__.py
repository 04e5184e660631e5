"""The options that apply to one exchange, in the form in which the rules read them."""
