"""What the tests share: synthetic stores, real data, faults and servers."""
