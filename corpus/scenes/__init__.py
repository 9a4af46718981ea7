"""Each scene starts one kind of server, set up at random, and plays real clients against it."""
