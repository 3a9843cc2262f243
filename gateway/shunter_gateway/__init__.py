"""The gateway: config, command line, HTTP, the request pipeline and engine hosting."""
