"""Looking at arrays: what one holds, how two differ, and which resize joins them."""
