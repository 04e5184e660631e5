format: 2
turns:
- settings: {model: gpt-5.5}
  input: When is high water?
  reply: At 06:40.
