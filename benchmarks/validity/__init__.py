"""How often forced tool calls and schema outputs fit their schemas, on Shunter and its peers."""
