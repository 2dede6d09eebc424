"""What commands show on a terminal: text, tables, live views and the prompts in them."""
