"""How an option is declared and parsed, and the options that apply to one exchange."""
