"""Tools and output formats as the grammar that holds a reply to them."""
