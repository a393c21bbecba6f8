"""From a file, a frame or an array to pixels of one shape, and the cache of the results."""
