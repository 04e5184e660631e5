"""Small tools that know nothing of the API: the LRU, threads and pacing, and words for numbers."""
