"""What happened to each request: for the log, for Prometheus and for the console."""
