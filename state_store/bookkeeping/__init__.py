"""What a store records about its rows, and the reads and transactions that everything else uses."""
