"""What a gateway adds in front of a server that answers at once."""
