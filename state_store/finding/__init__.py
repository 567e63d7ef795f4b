"""`find`: from a filter and an order to a page of rows. Start at `search`."""
