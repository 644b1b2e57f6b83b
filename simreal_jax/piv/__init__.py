"""One recording, without a network: its checks, its cleaning and its pressure."""
