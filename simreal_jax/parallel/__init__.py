"""How an update is spread over devices and hosts, and how it fits their memory."""
