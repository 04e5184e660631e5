"""Who keeps the conversation: the store policy, and the turns that the relay keeps."""
