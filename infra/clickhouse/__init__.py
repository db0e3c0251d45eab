"""ClickHouse: settings for a server, and a stand-in for one on this machine."""
