"""Each backend that needs a server, on a server that the benchmark starts."""
